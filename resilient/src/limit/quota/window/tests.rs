use super::*;

#[test]
fn its_memory_does_not_grow_with_time() {
    let mut window = Window::default();
    window.configure(u64::MAX, SECOND, Tick(0));
    (0..9_999).for_each(|step| _ = window.add(1, Tick(step * SECOND / 1_000)));
    assert!(window.entries.len() <= ENTRIES as usize + 3);
}
