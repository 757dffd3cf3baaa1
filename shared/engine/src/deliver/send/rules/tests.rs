//! What follows from each answer and each finding.

use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::{Decimal, Retry};

use super::{Decided, Policy, Visibility, resolve};
use crate::ports::Clock;
use crate::stored::journal::{Batch, Doubted, IfAbsent, Step};
use crate::stored::run::{Decision, Resolution};
use crate::vendor::{Answer, Finding, RowResult, Rules, Shape, Usage};

const SETTLE: i64 = 180;
const HOUR: i64 = 3600;

/// Seconds from now.
fn at(second: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000 + second, 0)
}

struct Now;

impl Clock for Now {
    fn now(&self) -> Timestamp {
        at(0)
    }

    fn random(&self) -> u64 {
        0
    }
}

/// For a vendor that takes a marker twice.
fn policy() -> Policy<'static> {
    Policy {
        rules: Rules {
            shape: Shape::Batches,
            request_records_max: 50,
            look_up_records_max: 50,
            refuses_repeats: false,
            repeat_codes: &["REPEAT"],
            check_first_run: true,
            stop_at_held: false,
            key_memory: None,
        },
        retry: Retry::default(),
        settle: Duration::from_secs(SETTLE as u64),
        overwrite: false,
        clock: &Now,
    }
}

fn refusing_repeats() -> Policy<'static> {
    let mut policy = policy();
    policy.rules.refuses_repeats = true;
    policy
}

fn without_retries() -> Policy<'static> {
    let mut policy = policy();
    policy.retry.times = 0;
    policy
}

fn fresh(entries: u32) -> Batch {
    Batch {
        entries: (0..entries).collect(),
        ..Batch::default()
    }
}

/// One entry, whose first attempt was read back as absent.
fn dismissed() -> Batch {
    Batch {
        doubted: Doubted::Dismissed {
            first: at(-400),
            last: at(-400),
        },
        ..fresh(1)
    }
}

/// One entry, whose attempt ended so many seconds ago.
fn doubtful(ago: i64, if_absent: IfAbsent) -> Batch {
    Batch {
        step: Step::Check(if_absent),
        doubt: Some(at(-ago)),
        doubted: Doubted::Possibly,
        ..fresh(1)
    }
}

fn stored(id: &str) -> Usage {
    Usage {
        id: Some(id.into()),
        marker: Some("marker".into()),
        account: None,
        account_id: None,
        unit: "GB".into(),
        quantity: Decimal::ONE,
        start: at(0),
        created: None,
        billed: None,
    }
}

/// Each entry's outcome, then each batch that is left, with its entries and its step.
fn summary(decided: &Decided) -> String {
    let results = decided.results.iter();
    let outcomes = results.map(|result| result.outcome.map_or("pending", |outcome| outcome.name()));
    let next = decided.next.iter().map(|batch| {
        let step = match &batch.step {
            Step::Send => "send",
            Step::Check(IfAbsent::Send { .. }) => "check, else send",
            Step::Check(IfAbsent::SendSingly) => "check, else send singly",
            Step::Check(IfAbsent::Reject(_)) => "check, else reject",
            Step::Check(IfAbsent::Fail(_)) => "check, else fail",
            Step::Check(IfAbsent::Recount { .. }) => "recount",
            Step::InDoubt => "in doubt",
        };
        let later = if batch.due > at(0) { " later" } else { "" };
        format!("; {:?}{later} {step}", batch.entries)
    });
    outcomes.collect::<Vec<_>>().join(" ") + &next.collect::<String>()
}

#[test]
fn after_an_attempt() {
    let why = || String::from("why");
    let accepted = || RowResult::Accepted { id: "1".into() };
    let one = |row| Answer::Rows(vec![row]);
    let mixed = vec![
        accepted(),
        RowResult::Deferred(why()),
        RowResult::Unknown(why()),
    ];
    #[rustfmt::skip]
    let cases = [
        (policy(), fresh(1), one(accepted()), "delivered"),
        (policy(), fresh(1), one(RowResult::Rejected(why())), "rejected"),
        (policy(), fresh(1), one(RowResult::Held(why())), "pending; [0] check, else reject"),
        (policy(), fresh(3), Answer::Rows(mixed), "delivered pending pending; [1] later send; [2] check, else send"),
        (policy(), fresh(2), one(accepted()), "pending pending; [0, 1] check, else send"),
        (policy(), fresh(1), Answer::Deferred(why()), "pending; [0] later send"),
        (policy(), fresh(1), Answer::Blocked(why()), "pending; [0] send"),
        (policy(), fresh(1), Answer::Running(why()), "pending; [0] check, else send"),
        (policy(), fresh(1), Answer::Refused(why()), "rejected"),
        (policy(), fresh(3), Answer::Refused(why()), "pending pending pending; [0, 1] send; [2] send"),
        (policy(), fresh(1), Answer::Suspect(why()), "pending; [0] check, else reject"),
        (policy(), fresh(2), Answer::Suspect(why()), "pending pending; [0, 1] check, else send singly"),
        (without_retries(), fresh(1), Answer::Deferred(why()), "failed"),
        (without_retries(), fresh(1), Answer::Unknown(why()), "pending; [0] check, else fail"),
        (policy(), dismissed(), one(accepted()), "pending; [0] recount"),
        (refusing_repeats(), dismissed(), one(accepted()), "delivered"),
    ];
    for (policy, batch, answer, expected) in cases {
        let case = format!("{answer:?}");
        assert_eq!(
            summary(&policy.after_attempt(batch, answer, true, None)),
            expected,
            "{case}"
        );
    }
}

#[test]
fn after_a_shared_attempt() {
    let why = || String::from("why");
    for (answer, expected) in [
        (Answer::Refused(why()), "pending; [0] send"),
        (
            Answer::Suspect(why()),
            "pending; [0] check, else send singly",
        ),
        (Answer::Deferred(why()), "pending; [0] later send"),
        (Answer::Running(why()), "pending; [0] check, else send"),
        (Answer::Rows(Vec::new()), "pending; [0] check, else send"),
    ] {
        for is_last in [false, true] {
            let decided =
                policy().after_shared_attempt(fresh(1), answer.clone(), true, None, is_last);
            assert_eq!(summary(&decided), expected);
            let next = &decided.next[0];
            assert!(fresh(1).is_untried() && !next.is_untried());
            assert_eq!(
                next.running,
                is_last && matches!(answer, Answer::Running(_))
            );
        }
    }
}

#[test]
fn an_idempotency_key_is_used_again_only_if_no_reply_came() {
    for replied in [false, true] {
        let batch = Batch {
            unanswered_key: Some(("key".into(), at(0))),
            ..fresh(2)
        };
        let next = &policy()
            .after_attempt(batch, Answer::Unknown("why".into()), replied, None)
            .next[0];
        assert_eq!(next.unanswered_key.is_some(), !replied);
        assert_eq!(next.running, !replied);
    }
}

#[test]
fn only_a_first_attempt_is_looked_for_while_it_may_be_running() {
    let sent_singly = Batch {
        doubted: Doubted::Possibly,
        ..fresh(1)
    };
    for policy in [policy(), refusing_repeats(), without_retries()] {
        for (batch, look) in [
            (fresh(1), at(0)),
            (dismissed(), at(SETTLE)),
            (sent_singly.clone(), at(SETTLE)),
        ] {
            let answer = Answer::Running("why".into());
            let timed_out = policy.after_attempt(batch.clone(), answer, false, None);
            assert_eq!(timed_out.next[0].due, look, "{batch:?}");
            let mut lost = batch;
            lost.lose(at(0), policy.rules, policy.settle, false);
            assert_eq!(lost.due, look, "{lost:?}");
        }
    }
}

#[test]
fn after_a_read_back() {
    let send = |ago| doubtful(ago, IfAbsent::Send { at: at(0) });
    let fail = |ago| doubtful(ago, IfAbsent::Fail("why".into()));
    let singly = |ago| doubtful(ago, IfAbsent::SendSingly);
    let refused = |doubted, reason: &str| Batch {
        doubted,
        doubt: (doubted != Doubted::Never).then(|| at(-SETTLE)),
        ..doubtful(0, IfAbsent::Reject([(0, reason.into())].into()))
    };
    let found = |same| Finding::Found {
        usage: stored("1"),
        same,
    };
    let unclear = || Finding::Unclear("why".into());
    let no_witness = Visibility::default();
    let shown = |ago: i64| Visibility {
        shown: Some(at(-ago)),
        hidden: None,
    };
    let hidden = |ago: i64| Visibility {
        shown: None,
        hidden: Some(at(-ago)),
    };
    let resent = dismissed().doubted;
    use Finding::Absent;
    #[rustfmt::skip]
    let cases = [
        (policy(), send(0), found(true), no_witness, "delivered"),
        (policy(), send(0), found(false), no_witness, "in_doubt; [0] in doubt"),
        (refusing_repeats(), send(0), found(false), no_witness, "rejected"),
        (policy(), send(SETTLE - 1), Absent, shown(0), "pending; [0] later check, else send"),
        (policy(), send(SETTLE), Absent, no_witness, "pending; [0] send"),
        (policy(), send(SETTLE), Absent, shown(SETTLE), "pending; [0] send"),
        (policy(), send(SETTLE), Absent, hidden(SETTLE), "pending; [0] later check, else send"),
        (policy(), send(HOUR), Absent, hidden(HOUR), "in_doubt; [0] in doubt"),
        (policy(), send(0), unclear(), no_witness, "pending; [0] later check, else send"),
        (policy(), send(SETTLE), unclear(), no_witness, "in_doubt; [0] in doubt"),
        (policy(), fail(SETTLE), Absent, no_witness, "failed"),
        (policy(), fail(SETTLE), Absent, hidden(1), "pending; [0] later check, else fail"),
        (policy(), singly(0), Absent, no_witness, "pending; [0] later check, else send singly"),
        (refusing_repeats(), singly(0), Absent, no_witness, "pending; [0] send"),
        (policy(), Batch { doubted: resent, ..send(0) }, found(true), no_witness, "pending; [0] later recount"),
        (policy(), Batch { doubted: resent, ..send(SETTLE) }, unclear(), no_witness, "pending; [0] later recount"),
        (policy(), Batch { doubted: Doubted::Billed, ..fail(SETTLE) }, Absent, no_witness, "in_doubt; [0] in doubt"),
        (policy(), refused(Doubted::Never, "REPEAT"), found(true), no_witness, "duplicate"),
        (policy(), refused(Doubted::Never, "REPEAT"), found(false), no_witness, "rejected"),
        (policy(), refused(Doubted::Never, "REPEAT"), Absent, no_witness, "rejected"),
        (policy(), refused(Doubted::Possibly, "bad"), Absent, no_witness, "rejected"),
        (policy(), refused(Doubted::Possibly, "REPEAT"), Absent, no_witness, "in_doubt; [0] in doubt"),
        (policy(), refused(resent, "bad"), found(true), no_witness, "delivered"),
        (policy(), refused(resent, "bad"), Absent, no_witness, "in_doubt; [0] in doubt"),
        (policy(), refused(resent, "bad"), Absent, shown(300), "rejected"),
        (policy(), refused(resent, "REPEAT"), Absent, shown(0), "in_doubt; [0] in doubt"),
    ];
    for (policy, batch, finding, visibility, expected) in cases {
        let case = format!("{batch:?} {finding:?} {visibility:?}");
        let decided = policy.after_read_back(batch, vec![finding], at(0), visibility);
        assert_eq!(summary(&decided), expected, "{case}");
    }
}

#[test]
fn an_unclear_repeat_is_counted_only_when_it_has_had_longer_to_show_than_the_first_attempt() {
    let batch = Batch {
        doubted: dismissed().doubted,
        ..doubtful(10, IfAbsent::Send { at: at(0) })
    };
    let found = Finding::Found {
        usage: stored("first"),
        same: true,
    };
    let decided = policy().after_read_back(batch, vec![found], at(0), Visibility::default());
    // The first attempt may have taken all of 400 seconds.
    assert_eq!(decided.next[0].due, at(-10 + 400 + SETTLE));
}

#[test]
fn after_a_recount() {
    let unmarked = |id| Usage {
        marker: None,
        ..stored(id)
    };
    #[rustfmt::skip]
    let cases = [
        (0, vec![stored("2")], "delivered"),
        (0, vec![unmarked("2")], "delivered"),
        (0, vec![unmarked("1"), unmarked("2")], "in_doubt; [0] in doubt"),
        (0, vec![unmarked("1"), stored("2")], "in_doubt; [0] in doubt"),
        (0, vec![stored("1"), stored("2")], "in_doubt; [0] in doubt"),
        (0, vec![stored("1")], "pending; [0] later recount"),
        (0, vec![], "pending; [0] later recount"),
        (HOUR, vec![], "in_doubt; [0] in doubt"),
    ];
    for (ago, copies, expected) in cases {
        let step = Step::Check(IfAbsent::Recount {
            ids: [(0, "2".into())].into(),
            since: at(-ago),
        });
        let case = format!("{ago} {copies:?}");
        let decided = policy().after_recount(Batch { step, ..fresh(1) }, Some(vec![copies]), at(0));
        assert_eq!(summary(&decided), expected, "{case}");
    }
}

#[test]
fn equal_rows_without_markers_are_no_copies_of_each_other() {
    let unmarked = ["1", "2"].map(|id| Usage {
        marker: None,
        ..stored(id)
    });
    let recount = |ids: [&str; 2]| {
        let step = Step::Check(IfAbsent::Recount {
            ids: (0..).zip(ids.map(String::from)).collect(),
            since: at(0),
        });
        let copies = vec![unmarked.to_vec(); 2];
        summary(&policy().after_recount(Batch { step, ..fresh(2) }, Some(copies), at(0)))
    };
    assert_eq!(recount(["1", "2"]), "delivered delivered");
    assert_eq!(recount(["", ""]), "in_doubt in_doubt; [0, 1] in doubt");
}

#[test]
fn where_the_books_cannot_be_read_only_a_first_refusal_is_certain() {
    let unread = |batch| summary(&policy().without_read_back(batch, "why"));
    let step = Step::Check(IfAbsent::Reject([(0, "why".into())].into()));
    assert_eq!(unread(Batch { step, ..fresh(1) }), "rejected");
    assert_eq!(
        unread(doubtful(SETTLE, IfAbsent::SendSingly)),
        "in_doubt; [0] in doubt"
    );
}

#[test]
fn a_resolution_settles_only_what_it_covers() {
    for (decision, expected) in [
        (Decision::Billed, "pending delivered; [0] in doubt"),
        (Decision::NotBilled, "pending failed; [0] in doubt"),
        (
            Decision::ReadBack,
            "pending pending; [0] in doubt; [1] check, else fail",
        ),
    ] {
        let batch = Batch {
            step: Step::InDoubt,
            ..fresh(2)
        };
        let resolution = Resolution {
            decision,
            markers: Vec::new(),
            note: None,
        };
        assert_eq!(
            summary(&resolve(&batch, &resolution, |entry| entry == 1, at(0))),
            expected
        );
    }
}

#[test]
fn version_1_stored_doubted_as_a_bool() {
    for (old, new) in [(false, Doubted::Never), (true, Doubted::Possibly)] {
        let mut bytes = Vec::new();
        crate::stored::append(&old, &mut bytes);
        assert_eq!(postcard::from_bytes(&bytes), Ok(new));
    }
}
