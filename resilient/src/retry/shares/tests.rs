use super::*;

#[test]
fn the_last_fifth_goes_to_a_tenant_by_how_little_it_has_had() {
    for (had, used, is_allowed) in [
        (79, 79, true),
        (80, 80, false),
        (20, 80, true),
        (21, 80, false),
        (11, 90, true),
        (12, 90, false),
    ] {
        let (mut shares, tenant) = (Shares::default(), Tenant::of("acme"));
        (0..had).for_each(|_| shares.add(tenant));
        assert_eq!(shares.allow(tenant, used, 100, Tick(0)), is_allowed, "{had} of {used}");
    }
}
