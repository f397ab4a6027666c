//! What a call inherits from the calls around it, and what it reports back to them.
//!
//! A future that has a `Context` puts it on its thread's stack while it polls or drops what is inside
//! it, and takes it back afterwards. So the context belongs to the future, and not to a thread or a task.

pub(crate) mod asker;
pub(crate) mod attempt;
pub mod deadline;
mod deletes;
pub(crate) mod expiry;
pub(crate) mod feedback;
pub(crate) mod freshness;
pub(crate) mod gate;
pub(crate) mod history;
pub(crate) mod keys;
pub(crate) mod parent;
pub(crate) mod picks;
pub(crate) mod report;
pub(crate) mod runs;
pub(crate) mod span;
mod spawned;
mod stack;
pub(crate) mod usage;
pub(crate) mod write;
pub(crate) mod writes;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use self::freshness::Task;
use self::history::History;
use self::parent::Parent;
use self::picks::SharedPicks;
use self::report::Report;
use self::runs::Run;
use self::span::AttemptSpan;
use self::spawned::Listeners;
use self::stack::Stack;
use self::writes::Visibility;
use crate::base::guard::OnDrop;
use crate::base::time::Tick;
use crate::outcome::caller::{Caller, Tenant};
use crate::outcome::priority::Priority;

const MAX_SPARES: usize = 256;

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) deadline: Tick,
    /// For an attempt, its deadline without its `timeout`.
    pub(crate) call_deadline: Tick,
    details: Pooled,
    /// The id of the breaker whose permit the attempt holds, or zero.
    pub(crate) breaker: u64,
    /// What the attempt takes from a quota, and whether its call was given that. Apart, to fit in the padding.
    cost: u64,
    has_cost: bool,
    // Apart, since a `Caller` would leave no room for `scope` in its padding.
    priority: Priority,
    tenant: Tenant,
    scope: Scope,
    /// Whether another attempt is likely to follow, if this one fails.
    pub(crate) can_retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Attempt(Visibility),
    /// It hears the reports from inside it, and so does its caller.
    Observer,
    /// It only changes the deadline.
    Transparent,
}

/// What a healthy read never needs.
#[derive(Debug, Default)]
struct Details {
    report: Report,
    history: History,
    /// The attempt's own permit, once a nested call has asked. In an inherited context, every caller's.
    parents: Vec<Arc<Parent>>,
    /// In an inherited context, the callers that it reports to.
    listeners: Listeners,
    /// In an inherited context, those of the attempt that it came from.
    picks: Option<SharedPicks>,
    /// The shared run that it observes. In an inherited context, every one around it.
    runs: Vec<Arc<Run>>,
    /// In an inherited context, the tasks whose writes count as its own, and the reverse.
    tasks: Vec<Task>,
    span: Option<AttemptSpan>,
    has_waited_at_gate: bool,
}

impl Details {
    #[cold]
    fn begin_poll(&mut self) {
        self.report.age();
        self.span.iter().for_each(AttemptSpan::enter);
    }
}

/// The box is reused, so that a warm call allocates nothing.
#[derive(Debug, Default)]
struct Pooled(Option<Box<Details>>);

impl Drop for Pooled {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn recycle(mut details: Box<Details>) {
            let mut parents = std::mem::take(&mut details.parents);
            let parent = parents.pop().filter(|parent| Arc::strong_count(parent) == 1);
            parents.clear();
            let picks = details.picks.take().and_then(SharedPicks::emptied);
            *details = Details { parents, ..Details::default() };
            with_thread(|Thread { spares, is_exiting, .. }| {
                if spares.details.len() < MAX_SPARES && !*is_exiting {
                    free_at_exit();
                    spares.details.push(details);
                    spares.parents.extend(parent.filter(|_| spares.parents.len() < MAX_SPARES));
                    spares.picks.extend(picks.filter(|_| spares.picks.len() < MAX_SPARES));
                }
            });
        }
        if let Some(details) = self.0.take() {
            recycle(details);
        }
    }
}

#[derive(Default)]
struct Spares {
    #[expect(clippy::vec_box, reason = "it is the boxes that are reused")]
    details: Vec<Box<Details>>,
    parents: Vec<Arc<Parent>>,
    picks: Vec<SharedPicks>,
}

struct Thread {
    stack: Stack,
    /// A time that an enclosing timer has seen pass.
    passed: Tick,
    spares: Spares,
    is_exiting: bool,
}

struct FreeAtExit;

thread_local! {
    /// It has no destructor, so that a call still works in another thread-local's.
    static THREAD: RefCell<ManuallyDrop<Thread>> = const {
        let spares = Spares { details: Vec::new(), parents: Vec::new(), picks: Vec::new() };
        RefCell::new(ManuallyDrop::new(Thread { stack: Stack::EMPTY, passed: Tick(0), spares, is_exiting: false }))
    };
    static FREE_AT_EXIT: FreeAtExit = const { FreeAtExit };
}

#[cold]
fn free_at_exit() {
    _ = FREE_AT_EXIT.try_with(|_| ());
}

impl Drop for FreeAtExit {
    fn drop(&mut self) {
        with_thread(|thread| {
            (thread.stack, thread.spares, thread.is_exiting) =
                (Stack::EMPTY, Spares::default(), true);
        });
    }
}

/// `act` must not drop a `Context`, nor run the user's code.
#[inline]
fn with_thread<R>(act: impl FnOnce(&mut Thread) -> R) -> R {
    // Unlike `with`, this is inlined.
    THREAD.try_with(|thread| act(&mut thread.borrow_mut())).expect("it has no destructor")
}

/// Runs `act` on the details of the innermost context that is `wanted`, if there is one.
fn with_details<R>(wanted: fn(Scope) -> bool, act: impl FnOnce(&mut Details) -> R) -> Option<R> {
    with_thread(|Thread { stack, spares, .. }| {
        Some(act(stack.iter_mut().rfind(|context| wanted(context.scope))?.details_from(spares)))
    })
}

/// What a call made here inherits.
#[inline]
pub(crate) fn inherited() -> (Tick, Caller) {
    let of = |context: &Context| (context.deadline, context.caller());
    with_thread(|thread| thread.stack.last().map_or((Tick::NEVER, Caller::default()), of))
}

#[inline]
pub(crate) fn deadline() -> Tick {
    inherited().0
}

#[inline]
pub(crate) fn is_nested() -> bool {
    with_thread(|thread| !thread.stack.is_empty())
}

/// Calls in `code` see this deadline in place of their caller's.
pub(crate) fn with_deadline<R>(deadline: Tick, code: impl FnOnce() -> R) -> R {
    Context::new(Scope::Transparent, deadline, inherited().1).enter(code)
}

/// Calls in `code` are made for this caller.
pub(crate) fn with_caller<R>(caller: Caller, code: impl FnOnce() -> R) -> R {
    Context::new(Scope::Transparent, deadline(), caller).enter(code)
}

impl Context {
    #[inline]
    pub(crate) fn new(scope: Scope, deadline: Tick, Caller { priority, tenant }: Caller) -> Self {
        let (call_deadline, details) = (deadline, Pooled(None));
        Self {
            deadline,
            call_deadline,
            priority,
            tenant,
            scope,
            breaker: 0,
            cost: 1,
            has_cost: false,
            can_retry: false,
            details,
        }
    }

    #[inline]
    pub(crate) fn with_cost(mut self, cost: Option<u64>) -> Self {
        (self.cost, self.has_cost) = (cost.unwrap_or(1), cost.is_some());
        self
    }

    fn given_cost(&self) -> Option<u64> {
        self.has_cost.then_some(self.cost)
    }

    #[inline]
    pub(crate) fn caller(&self) -> Caller {
        Caller { priority: self.priority, tenant: self.tenant }
    }

    #[inline]
    fn set_caller(&mut self, caller: Caller) {
        (self.priority, self.tenant) = (caller.priority, caller.tenant);
    }

    pub(crate) fn observer() -> Self {
        Self::new(Scope::Observer, Tick::NEVER, Caller::default())
    }

    /// Like `enter`, for an observer, which passes on all that it inherits.
    pub(crate) fn observe<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let (deadline, caller) = inherited();
        self.deadline = deadline;
        self.set_caller(caller);
        self.enter(code)
    }

    /// The context is in place while `code` runs. What was reported to it then goes on to its caller.
    pub(crate) fn enter<R>(&mut self, code: impl FnOnce() -> R) -> R {
        self.push();
        let _leave = OnDrop(|| self.pop());
        code()
    }

    /// The first half of `enter`. A guard must call `pop`, before any context that was pushed earlier is.
    #[inline]
    pub(crate) fn push(&mut self) {
        if let Some(details) = &mut self.details.0 {
            details.begin_poll();
        }
        with_thread(|thread| {
            if thread.stack.is_full() {
                thread.grow_stack();
            }
            thread.stack.push(self);
        });
    }

    #[inline]
    pub(crate) fn pop(&mut self) {
        let (details, is_exiting) = with_thread(|thread| (thread.stack.pop(), thread.is_exiting));
        if details.is_some() || is_exiting {
            self.take_back(details);
        }
    }

    #[cold]
    fn take_back(&mut self, details: Option<Box<Details>>) {
        with_thread(|thread| thread.is_exiting.then(|| thread.stack.free_unused()));
        if let Some(details) = details {
            let details = self.details.0.insert(details);
            details.pass_up(self.scope);
            details.span.iter().for_each(AttemptSpan::exit);
        }
    }

    /// Whether anything has been reported to it, or asked of it.
    #[inline]
    pub(crate) fn has_details(&self) -> bool {
        self.details.0.is_some()
    }

    /// For a context that is not on the stack.
    fn details(&mut self) -> &mut Details {
        with_thread(|thread| _ = self.details_from(&mut thread.spares));
        self.details.0.get_or_insert_default()
    }

    fn details_from(&mut self, spares: &mut Spares) -> &mut Details {
        self.details.0.get_or_insert_with(|| spares.details.pop().unwrap_or_default())
    }
}

impl Thread {
    #[cold]
    fn grow_stack(&mut self) {
        free_at_exit();
        self.stack.grow();
    }
}

/// The time, or a later one that an enclosing timer has seen pass.
pub(crate) fn now() -> Tick {
    Tick::now().max(with_thread(|thread| thread.passed))
}
