//! Who holds a slot, and who has lent one. Pure.
//!
//! An attempt lends its slot to one nested attempt at a time, and a borrowed slot is not counted again.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use super::overtaken::Overtaken;
use crate::base::time::Tick;

/// Slots are numbered in the order of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(NonZeroU64);

#[derive(Clone, Copy, Debug)]
struct Loan {
    borrower: Slot,
    /// A borrower that is still there by then may be waiting on its siblings, as when it is not being
    /// polled. The slot is then lent again, and the borrower has one of its own, even beyond the limit.
    lapses: Tick,
    /// The borrower is an open stream. It gives way to the calls that are made for its items.
    is_open: bool,
    /// The borrower has no time limit, and keeps the slot for as long as it answers to being woken.
    may_renew: bool,
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    pub(super) taken: u64,
    /// The attempts that are running with no slot, as of the last look.
    pub(super) uncounted: u64,
    /// The slots that streams keep after their first item. They are no load on the dependency's queue.
    open: BTreeSet<Slot>,
    /// By lender, and the other way round.
    loans: BTreeMap<usize, Loan>,
    lenders: BTreeMap<Slot, usize>,
    pub(super) overtaken: Overtaken,
    admissions: u64,
}

impl Slots {
    pub(super) fn running(&self) -> u64 {
        self.taken + self.uncounted
    }

    /// The attempts that are waiting for the dependency's answer.
    pub(super) fn load(&self) -> u64 {
        let uncounted = if self.overtaken.includes_uncounted { 0 } else { self.uncounted };
        self.taken.saturating_sub(self.open.len() as u64 + self.overtaken.count()) + uncounted
    }

    pub(super) fn take(&mut self) -> Slot {
        (self.taken, self.admissions) = (self.taken + 1, self.admissions + 1);
        let slot = Slot(NonZeroU64::MIN.saturating_add(self.admissions - 1));
        self.overtaken.begin(slot);
        slot
    }

    pub(super) fn borrow(&mut self, lender: usize, lapses: Tick) -> Slot {
        self.end_loan(lender);
        let borrower = self.take();
        self.lend(lender, Loan { borrower, lapses, is_open: false, may_renew: false });
        borrower
    }

    fn lend(&mut self, lender: usize, loan: Loan) {
        self.loans.insert(lender, loan);
        self.lenders.insert(loan.borrower, lender);
        self.taken -= 1;
    }

    fn end_loan(&mut self, lender: usize) -> Option<Loan> {
        let loan = self.loans.remove(&lender)?;
        self.lenders.remove(&loan.borrower);
        self.taken += 1;
        Some(loan)
    }

    /// The borrower is being polled. Returns whether its slot is borrowed.
    pub(super) fn renew_loan(&mut self, borrower: Slot, lapses: Tick) -> bool {
        let loan = self.lenders.get(&borrower).and_then(|lender| self.loans.get_mut(lender));
        loan.map(|loan| (loan.lapses, loan.may_renew) = (lapses, true)).is_some()
    }

    /// Whether to wake the borrower of a loan that has run out. It then has until `grace` to renew it.
    pub(super) fn ask_borrower(&mut self, lender: usize, grace: Tick, now: Tick) -> bool {
        let loan = self.loans.get_mut(&lender).filter(|loan| loan.may_renew && loan.lapses <= now);
        loan.map(|loan| (loan.lapses, loan.may_renew) = (grace, false)).is_some()
    }

    /// From when this attempt's slot may be borrowed, unless its loan ends sooner.
    pub(super) fn free_to_lend_at(&self, lender: usize, for_a_stream: bool) -> Tick {
        let loan = self.loans.get(&lender).filter(|loan| for_a_stream || !loan.is_open);
        loan.map_or(Tick(0), |loan| loan.lapses)
    }

    /// Gives the attempt that it is borrowed from.
    pub(super) fn leave_open(&mut self, slot: Slot, lapses: Tick) -> Option<usize> {
        if self.open.insert(slot) {
            self.overtaken.end(slot);
        }
        let lender = *self.lenders.get(&slot)?;
        self.loans.insert(lender, Loan { borrower: slot, lapses, is_open: true, may_renew: false });
        Some(lender)
    }

    /// `as_lender` is the attempt's own id. Gives the attempt that its slot was borrowed from.
    pub(super) fn give_back(
        &mut self,
        slot: Option<Slot>,
        as_lender: Option<usize>,
    ) -> Option<usize> {
        let lender = slot.and_then(|slot| self.lenders.get(&slot)).copied();
        lender.map(|lender| self.end_loan(lender));
        // A nested attempt that outlives this one goes on using the slot, whoever's it is.
        if let (Some(loan), Some(lender)) = (as_lender.and_then(|id| self.end_loan(id)), lender) {
            self.lend(lender, loan);
        }
        if let Some(slot) = slot.filter(|slot| !self.open.remove(slot)) {
            self.overtaken.end(slot);
        }
        self.taken -= u64::from(slot.is_some());
        lender
    }
}
