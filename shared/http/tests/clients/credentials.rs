//! Logging in, and keeping credentials to their host and out of everything else.

use base64::prelude::{BASE64_STANDARD, Engine};
use meterpost_engine::ports::TransportError;
use meterpost_engine::vendor::Trouble;
use meterpost_simulator::{Fault, Options, Stored, Vendor};
use serde_json::json;

use crate::rig::{ALL, Api, Request, Rig, URL, assert_says, response, sleep};

const WITH_TOKENS: [Api; 3] = [Api::Usage, Api::Rating, Api::Customer];

async fn works(rig: &Rig, id: usize) -> bool {
    matches!(
        &*rig.outcome(&[rig.row(id, json!({}))]).await,
        "accepted" | "Enriched"
    )
}

fn hourly_tokens() -> Options {
    let mut options = Options::default();
    (
        options.limits.zuora_token_life_s,
        options.limits.sap_token_life_s,
    ) = (3600, 3600);
    options
}

#[tokio::test(start_paused = true)]
async fn one_token_serves_all_requests_and_is_renewed_before_it_ends() {
    for api in WITH_TOKENS {
        let rig = api.rig(Options {
            latency: meterpost_simulator::Latency::all(50),
            ..hourly_tokens()
        });
        assert_eq!(
            tokio::join!(works(&rig, 1), works(&rig, 2), works(&rig, 3)),
            (true, true, true)
        );
        sleep(3200).await;
        assert!(works(&rig, 4).await);
        assert_eq!(rig.requests("/token").len(), 1);
        sleep(200).await;
        assert!(works(&rig, 5).await);
        assert_eq!(rig.requests("/token").len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_early_renewal_stops_nothing_and_is_not_repeated_at_once() {
    for api in WITH_TOKENS {
        let rig = api.rig(hourly_tokens());
        assert!(works(&rig, 1).await);
        sleep(3400).await;
        rig.simulator.script_tokens(
            api.vendor(),
            [Fault::ServerError {
                status: 503,
                stored: Stored::Nothing,
            }],
        );
        for (id, wait_s, logins) in [(2, 0, 2), (3, 5, 2), (4, 30, 3)] {
            sleep(wait_s).await;
            assert!(works(&rig, id).await);
            assert_eq!(rig.requests("/token").len(), logins, "{api:?} {id}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rotated_secret_is_picked_up_after_one_refusal() {
    for api in ALL {
        let rig = api.rig(Options::default());
        let tenant = rig.call.identify().await.unwrap();
        rig.simulator.rotate_secrets();
        // A read is repeated by the client, and a write only by the engine.
        if !matches!(api, Api::Customer | Api::Overwrite) {
            assert_eq!(rig.outcome(&rig.rows(1)).await, "Blocked", "{api:?}");
        }
        assert!(works(&rig, 1).await, "{api:?}");
        assert_eq!(rig.call.identify().await.unwrap(), tenant);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_gets_one_new_token_after_a_401() {
    let rig = Api::Usage.rig(Options::default());
    rig.answer("/query", 401, json!({"message": "Authentication error"}));
    assert!(matches!(
        rig.find(&rig.rows(1)).await,
        Err(Trouble::Blocked(_))
    ));
    assert_eq!(
        (rig.requests("/token").len(), rig.requests("/query").len()),
        (2, 2)
    );
    rig.answer("/query", 401, json!({"message": "Failed to get user info"}));
    assert!(matches!(
        rig.find(&rig.rows(1)).await,
        Err(Trouble::Passing { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_or_malformed_secret_blocks_and_is_not_repeated_in_the_reason() {
    let uaa = |url: &str| json!({"clientid": "id", "clientsecret": "hunter2-hunter2", "url": url});
    let secrets = [
        "hunter2-hunter2".to_owned(),
        json!("hunter2-hunter2").to_string(),
        json!({"client_id": 7, "api_key": ["hunter2-hunter2"], "uaa": "hunter2-hunter2"}).to_string(),
        json!({"api_key": "hunter2\r\nx-injected: hunter2", "uaa": uaa("https://id:hunter2@vendor.test")}).to_string(),
        json!({"uaa": uaa("http://vendor.test/uaa")}).to_string(),
        json!({"client_id": "id", "client_secret": "hunter2-hunter2", "api_key": "hunter2-hunter2", "uaa": uaa(&format!("{URL}/uaa"))}).to_string(),
    ];
    for api in ALL {
        for (seed, secret) in (0..).zip(&secrets) {
            let alternatives = meterpost_simulator::Alternatives::random(seed, Default::default());
            let rig = api.rig(Options {
                alternatives,
                ..Options::default()
            });
            rig.set_secret(secret);
            let shown = format!(
                "{:?} {:?}",
                rig.probe().await,
                rig.send(&rig.rows(1)).await.answer
            );
            assert_eq!(shown.matches("Blocked(").count(), 2, "{api:?}: {shown}");
            assert!(!shown.contains("hunter2"), "{api:?}: {shown}");
            assert!(
                rig.requests("")
                    .iter()
                    .all(|request| request.uri().scheme_str() == Some("https"))
            );
        }
    }
}

/// All that a request carries, as it is and as a server would decode it.
fn echo(request: &Request) -> String {
    let mut parts = vec![String::from_utf8_lossy(request.body()).into_owned()];
    for value in request
        .headers()
        .values()
        .map(|value| value.to_str().unwrap())
    {
        parts.push(value.into());
        let basic = value
            .strip_prefix("Basic ")
            .map(|basic| BASE64_STANDARD.decode(basic).unwrap());
        parts.extend(basic.map(|basic| String::from_utf8(basic).unwrap()));
    }
    parts.join(" ")
}

#[tokio::test(start_paused = true)]
async fn credentials_that_a_vendor_echoes_appear_nowhere() {
    for api in ALL {
        for (status, at_login) in [0, 200, 302, 400, 401, 429, 500]
            .into_iter()
            .flat_map(|status| [(status, false), (status, true)])
        {
            let rig = api.rig(Options::default());
            rig.intercept(move |request| {
                if !at_login && request.uri().path().ends_with("/token") {
                    return None;
                }
                let echo = echo(request);
                if status == 0 {
                    return Some(Err(TransportError::MaybeSent(echo)));
                }
                let erred = json!({"unrated_event": {"reference_id": format!("mp0123abcd-{:032x}", 1)}, "message": echo});
                let body = match api {
                    Api::Usage => json!([{"Success": false, "Errors": [{"Code": "INVALID_ID", "Message": echo}]}]),
                    _ => json!({"erred_events": [erred]}),
                };
                let body = body.to_string().replace('=', r"\u003d").replace("-token", r"\u002dtoken");
                let mut reply = response(status, body);
                reply.headers_mut().insert("x-echo", echo.parse().unwrap());
                Some(Ok(reply))
            });
            let rows = rig.rows(1);
            let mut shown = format!(
                "{:?} {:?} {:?}",
                rig.send(&rows).await,
                rig.probe().await,
                rig.call.identify().await
            );
            if api != Api::Customer {
                shown += &format!(
                    "{:?} {:?}",
                    rig.find(&rows).await,
                    rig.list(Some("A")).await
                );
            }
            let basic =
                BASE64_STANDARD.encode("sb-simulator!b1|revenue-cloud!b2:simulated$sap=secret-1");
            // Every secret and token of the simulator begins with this word.
            assert!(
                !shown.contains("simulated") && !shown.contains(&basic[..40]),
                "{api:?} {status}: {shown}"
            );
            // A reply to a login that claims success is left out whole.
            assert!(
                shown.contains("[hidden]") || (at_login && status == 200),
                "{api:?} {status}: {shown}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_follow_no_redirect() {
    let redirects = || {
        vec![
            Fault::Redirect {
                url: "https://elsewhere.test/".into()
            };
            9
        ]
    };
    for api in ALL {
        for at_login in [false, true] {
            let rig = api.rig(Options::default());
            rig.simulator.script(api.vendor(), redirects());
            rig.simulator.script_reads(api.vendor(), redirects());
            if at_login {
                rig.simulator.script_tokens(api.vendor(), redirects());
            }
            assert_says(
                rig.send(&rig.rows(1)).await.answer,
                "credentials follow no redirect",
            );
            assert!(matches!(rig.probe().await, Err(Trouble::Blocked(_))));
            assert!(
                rig.requests("")
                    .iter()
                    .all(|request| request.uri().host() == Some("vendor.test"))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_follow_no_paging_link() {
    let link = "https://elsewhere.test/page/2";
    let zuora = Api::Usage.rig(Options::default());
    let record = json!({"Id": "1", "UOM": "GB", "Quantity": 1, "StartDateTime": crate::rig::START});
    zuora.answer(
        "/query",
        200,
        json!({"records": [record], "done": false, "queryLocator": link, "nextPage": link}),
    );
    assert!(zuora.list(None).await.is_err());
    assert_eq!(zuora.requests("/queryMore").len(), 1);

    let sap = Rig::new(Options::default(), Vendor::Sap, "", "query: customers");
    sap.intercept(move |request| {
        let page = request.uri().query()?;
        let reply = http::Response::builder()
            .header("x-pagecount", 2)
            .header("link", format!("<{link}>; rel=\"next\""));
        Some(Ok(reply
            .body(
                json!([{"id": page, "@odata.nextLink": link}])
                    .to_string()
                    .into(),
            )
            .unwrap()))
    });
    assert_eq!(sap.outcome(&sap.rows(1)).await, "Enriched");
    assert_eq!(sap.requests("/customers").len(), 2);

    for request in [zuora.requests(""), sap.requests("")].concat() {
        assert_eq!(request.uri().host(), Some("vendor.test"));
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_of_another_tenant_block_the_work_of_the_first() {
    let rig = Api::Usage.rig(Options::default());
    let first = rig.call.identify().await.unwrap();
    rig.answer(
        "/token",
        200,
        json!({"access_token": "other-token", "expires_in": 3599, "scope": "tenant.8"}),
    );
    sleep(3600).await;
    assert_says(
        rig.send(&rig.rows(1)).await.answer,
        "Blocked(\"the credentials now lead to",
    );
    assert!(rig.requests("/create").is_empty());
    assert_ne!(rig.call.identify().await.unwrap(), first);
}

#[tokio::test(start_paused = true)]
async fn record_text_reaches_no_header() {
    for api in ALL {
        let rig = api.rig(Options::default());
        let rows = [rig.row(1, json!({"account": "7\r\nx-injected: 1"}))];
        assert!(rig.send(&rows).await.status.is_some(), "{api:?}");
        if api != Api::Customer {
            assert_eq!(rig.findings(&rows).await, "same", "{api:?}");
        }
        for request in rig.requests("") {
            let headers = format!("{:?}", request.headers());
            assert!(!headers.contains("injected"), "{api:?}: {headers}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_cannot_be_a_header_blocks_and_is_not_shown() {
    for api in WITH_TOKENS {
        let rig = api.rig(Options::default());
        rig.answer(
            "/token",
            200,
            json!({"access_token": "hunter2\r\nx-injected: 1"}),
        );
        let attempt = format!("{:?}", rig.send(&rig.rows(1)).await);
        assert!(
            attempt.contains("Blocked") && !attempt.contains("hunter2"),
            "{attempt}"
        );
        assert_eq!(rig.requests("").len(), 1);
    }
}

/// A panic or a trace shows a request by its `Debug`.
#[tokio::test(start_paused = true)]
async fn printed_headers_hold_no_credential() {
    for api in ALL {
        let rig = api.rig(Options::default());
        assert!(works(&rig, 1).await);
        let headers: Vec<_> = rig
            .requests("")
            .iter()
            .map(|request| format!("{:?}", request.headers()))
            .collect();
        let shown = headers.concat();
        assert!(shown.contains("Sensitive"), "{api:?}: {shown}");
        for start in ["simulated", "Bearer", "Basic"] {
            assert!(!shown.contains(start), "{api:?}: {shown}");
        }
    }
}
