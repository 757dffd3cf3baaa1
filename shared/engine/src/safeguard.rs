//! Switches that take a safeguard out, so that the fault simulation can show its checker catching
//! the result. Without the `safeguard-switches` feature every safeguard is on and nothing can change it.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safeguard {
    /// A key that the index holds is not sent again.
    KeyIndex,
    /// A run waits for an active one that claims any of its keys.
    ActiveClaims,
    /// A pass is committed before its requests leave.
    CommitBeforeSending,
    /// An unknown outcome is read back before it is sent again.
    ReadBack,
    /// "Absent" counts only after `settle`.
    Settle,
    /// An unmarked record that could be ours leaves it in doubt.
    LookAlikes,
    /// A tenant has one worker at a time.
    Lease,
    /// A request that may still be running keeps its slot and its lane.
    ReservedSlots,
    /// A new worker writes the logs that the last one did not.
    Republish,

    /// A renamed stream or a changed key is refused.
    StreamChange,
    /// The vendor's books are searched before a stream's first run.
    PriorUsage,
    /// A key is freed only once its record is certainly gone.
    CertainlyGone,
    /// A record whose key a correction has freed goes under a new marker.
    NewMarker,
    /// A plan that usage has overtaken is refused.
    Overtaken,
    /// A plan takes the offsets that stand off its differences.
    EarlierOffsets,
    /// A worker asks what the vendor has stored since the ledger last wrote.
    UnknownUsage,
    /// What the books show of an inherited run is read back before it is sent.
    ShownRows,
    /// "Absent" counts only once the books show a write that was accepted since.
    Witness,
    /// What was sent again is looked for again, in case it is there twice.
    Recount,
    /// A refused repeat that cannot be found is in doubt.
    RefusedRepeat,
}

impl Safeguard {
    #[cfg(not(feature = "safeguard-switches"))]
    pub(crate) const fn is_on(self) -> bool {
        true
    }
}

#[cfg(feature = "safeguard-switches")]
thread_local!(static OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) });

#[cfg(feature = "safeguard-switches")]
impl Safeguard {
    pub(crate) fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    /// Takes one safeguard out for this thread, or with `None` puts it back.
    pub fn switch_off(safeguard: Option<Self>) {
        OFF.set(safeguard);
    }
}

/// Each program that ships evaluates this as a constant, so none can be built with the switches.
pub const fn assert_no_switches() {
    if cfg!(feature = "safeguard-switches") {
        panic!("`safeguard-switches` is only for `cargo test --test faults`");
    }
}
