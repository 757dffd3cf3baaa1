//! What every biller's client must do.

use std::collections::BTreeSet;
use std::time::Duration;

use meterpost_engine::vendor::{Answer, RowResult, Trouble};
use meterpost_simulator::{Alternatives, Fault, Faults, Options, Stored};
use serde_json::json;

use crate::audit::{audit_findings, send_audited};
use crate::rig::{Api, BILLERS, START, kind, response, sleep};

#[tokio::test(start_paused = true)]
async fn a_full_request_is_booked_exactly_and_reads_back() {
    for api in BILLERS {
        let rig = api.rig(Options::default());
        let mut rows = rig.rows(50);
        rows[0] = rig.row(1, json!({"quantity": "123456.123456789"}));
        let Answer::Rows(results) = rig.send(&rows).await.answer else {
            panic!("{api:?}")
        };
        let books = rig.simulator.books();
        assert_eq!(
            (results.len(), books.len(), &*books[0].quantity),
            (50, 50, "123456.123456789")
        );
        let logged = rig.route().encoder.read_request(&rig.body(&rows)).unwrap();
        for (((row, result), booked), logged) in rows.iter().zip(results).zip(books).zip(logged) {
            assert_eq!(
                result,
                RowResult::Accepted {
                    id: booked.id.into()
                }
            );
            assert_eq!(
                (booked.marker.as_ref(), booked.start),
                (Some(&row.marker), row.start)
            );
            assert_eq!(
                (logged.marker, logged.quantity, logged.start),
                (booked.marker, row.quantity, row.start)
            );
        }
        assert_eq!(rig.findings(&rows).await, ["same"; 50].join(" "), "{api:?}");
        assert_eq!(rig.simulator.violations(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_answer_and_no_write_is_repeated() {
    let error = |status| Fault::ServerError {
        status,
        stored: Stored::Part,
    };
    let cases = [
        (Fault::Refused, "Deferred"),
        (
            Fault::Throttled {
                retry_after_s: Some(7),
            },
            "Deferred",
        ),
        (
            Fault::Redirect {
                url: "https://elsewhere.test/".into(),
            },
            "Blocked",
        ),
        (error(500), "Unknown"),
        (error(503), "Unknown"),
        (Fault::GatewayHtml { stored: true }, "Unknown"),
        (Fault::Unreadable, "Unknown"),
        (Fault::Huge { bytes: 1000 }, "Unknown"),
        (error(504), "Running"),
        (Fault::LostRequest, "Running"),
        (Fault::LostReply, "Running"),
        (Fault::Slow { delay_ms: 130_000 }, "Running"),
    ];
    for api in BILLERS {
        for (fault, expected) in &cases {
            let rig = api.rig(Options::default());
            rig.simulator.script(api.vendor(), [fault.clone()]);
            let attempt = rig.send(&rig.rows(2)).await;
            assert_eq!(kind(&attempt.answer), *expected, "{api:?} {fault:?}");
            let asked = matches!(fault, Fault::Throttled { .. }).then_some(Duration::from_secs(7));
            assert_eq!(attempt.wait, asked, "{api:?} {fault:?}");
            assert_eq!(rig.requests(write_path(api)).len(), 1, "{api:?} {fault:?}");
        }
    }
}

fn write_path(api: Api) -> &'static str {
    match api {
        Api::Usage => "/action/create",
        Api::Rating => "/usage",
        _ => "/usage-events/bulk",
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_status_has_its_answer() {
    let cases = [
        (200, "Unknown"),
        (302, "Blocked"),
        (303, "Unknown"),
        (400, "Suspect"),
        (401, "Blocked"),
        (403, "Blocked"),
        (404, "Blocked"),
        (408, "Unknown"),
        (412, "Suspect"),
        (413, "Refused"),
        (429, "Deferred"),
        (502, "Unknown"),
        (504, "Running"),
    ];
    for api in BILLERS {
        let rig = api.rig(Options::default());
        for (status, expected) in cases {
            // Active Rating gives a 404 for one record's unknown account, and may store the others.
            let expected = if (api, status) == (Api::Rating, 404) {
                "Suspect"
            } else {
                expected
            };
            for body in ["", "<html>", "{}", "[]", "null"] {
                rig.answer(write_path(api), status, body);
                assert_eq!(
                    rig.outcome(&rig.rows(1)).await,
                    expected,
                    "{api:?} {status} {body}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_back_tells_ours_from_changed_and_absent() {
    for api in BILLERS {
        let rig = api.rig(Options::default());
        let rows = rig.rows(3);
        rig.send(&rows[..2]).await;
        rig.simulator
            .change_quantity(&rig.simulator.books()[1].id, "99")
            .unwrap();
        assert_eq!(rig.findings(&rows).await, "same other absent", "{api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_never_taken_for_absence() {
    for api in BILLERS {
        let rig = api.rig(Options::default());
        for (status, body) in [
            (200, ""),
            (200, "{}"),
            (200, "<html>"),
            (404, ""),
            (500, "[]"),
            (302, ""),
        ] {
            rig.intercept(move |request| {
                (!request.uri().path().ends_with("/token")).then(|| Ok(response(status, body)))
            });
            let found = rig.find(&rig.rows(1)).await;
            assert!(
                matches!(found, Err(Trouble::Passing { .. } | Trouble::Blocked(_))),
                "{api:?} {status} {body}: {found:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_has_every_page_and_only_its_span_and_account() {
    for api in BILLERS {
        let mut options = Options::default();
        options.limits.zoql_page_size = 25;
        let rig = api.rig(options);
        for rows in rig.rows(110).chunks(50) {
            rig.send(rows).await;
        }
        rig.send(&[rig.row(200, json!({"time": "2026-03-05T00:00:00Z"}))])
            .await;
        rig.send(&[rig.row(201, json!({"account": "other"}))]).await;
        rig.simulator
            .mark_billed(Some(&rig.simulator.books()[7].id))
            .unwrap();
        let listed = rig.list(Some("4000000017")).await.unwrap();
        let markers: BTreeSet<_> = listed.iter().map(|usage| &usage.marker).collect();
        let billed = listed
            .iter()
            .filter(|usage| usage.billed != Some(false))
            .count();
        assert_eq!(
            (listed.len(), markers.len(), billed),
            (110, 110, 1),
            "{api:?}"
        );
        match (api, rig.list(None).await) {
            (Api::Usage | Api::Rating, all) => assert_eq!(all.unwrap().len(), 111),
            (_, all) => assert!(matches!(all, Err(Trouble::Impossible(_)))),
        }
    }
}

/// Sends batches under faults, holds each answer and finding against the books, and gives the story.
async fn history(api: Api, seed: u64) -> String {
    let faults = Faults {
        huge_bytes: 100,
        ..Faults::each(0.02)
    };
    let alternatives = Alternatives::random(seed, Duration::from_secs(60));
    let rig = api.rig(Options {
        seed,
        faults,
        alternatives,
        ..Options::default()
    });
    let (mut rows, mut story) = (Vec::new(), String::new());
    let case = format!("{api:?}, seed {seed}");
    for batch in 0..4 {
        let row = |id| match id % 9 {
            3 => rig.row(
                id,
                json!({"quantity": "1.1234567", "time": "2026-03-04T10:00:00.750Z"}),
            ),
            5 => rig.row(id, json!({"quantity": "-2"})),
            8 => rig.row(id, json!({"unit": "UNKNOWN"})),
            _ => rig.row(id, json!({})),
        };
        let sent: Vec<_> = (3 * batch..3 * batch + 3).map(row).collect();
        let attempt = send_audited(&rig, &format!("key-{batch}"), &sent, &case).await;
        story += &format!("{attempt:?}\n");
        rows.extend(sent);
    }
    let mut found = rig.find(&rows).await;
    if found.is_err() {
        rig.simulator.set_faults(Faults::default());
        sleep(200).await;
        found = rig.find(&rows).await;
    }
    audit_findings(&rig, &rows, found.unwrap(), &case);
    let books = rig.simulator.books();
    let markers: BTreeSet<_> = books.iter().map(|booked| &booked.marker).collect();
    assert_eq!(markers.len(), books.len(), "{case}: booked twice");
    assert_eq!(rig.simulator.violations(), [], "{case}");
    story
}

#[tokio::test(start_paused = true)]
async fn answers_and_findings_agree_with_the_books_under_mixed_alternatives_and_faults() {
    for api in BILLERS {
        for seed in 0..40 {
            history(api, seed).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_the_whole_history() {
    for api in BILLERS {
        for seed in 0..3 {
            assert_eq!(history(api, seed).await, history(api, seed).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_back_whose_pages_never_end_is_cut_off() {
    for api in BILLERS {
        let rig = api.rig(Options::default());
        let rows = rig.rows(1);
        let marker = &rows[0].marker;
        let (path, page) = match api {
            Api::Usage => {
                let other = json!({"Id": "1", "UOM": "GB", "Quantity": 1, "StartDateTime": START});
                (
                    "/action/query",
                    json!({"records": [other], "done": false, "queryLocator": "next"}),
                )
            }
            Api::Rating => {
                let record = json!({"uniqueKey": marker, "accountNumber": "A", "unitOfMeasure": "GB", "quantity": 1, "startDateTime": START});
                ("/usage/query", json!({"data": vec![record; 2000]}))
            }
            _ => {
                let event = json!({"reference_id": marker, "usage_amount": 1, "start_time": START});
                ("/usage-events", json!(vec![event; 50]))
            }
        };
        let page = response(200, page);
        rig.intercept(move |request| {
            let is_read = request.uri().path().contains(path);
            is_read.then(|| Ok(page.clone()))
        });
        let found = rig.find(&rows).await;
        assert!(
            matches!(found, Err(Trouble::Impossible(_))),
            "{api:?}: {found:?}"
        );
    }
}
