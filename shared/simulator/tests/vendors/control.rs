use meterpost_simulator::{Booked, Fault, Server, Simulator, Vendor};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::{BULK, CREATE, Client, START, bulk, create, event, usage};

#[tokio::test(start_paused = true)]
async fn edits_change_the_books_totals_and_look_ups() {
    let client = Client::zuora(|_| {}).await;
    client.post(CREATE, create((0..3).map(usage))).await;
    let books: Vec<Booked> =
        serde_json::from_value(client.get("/_simulator/books").await.json()).unwrap();
    for edit in [
        json!({"edit": "delete", "id": books[0].id}),
        json!({"edit": "change_quantity", "id": books[1].id, "quantity": "7"}),
        json!({"edit": "mark_billed", "id": books[2].id}),
        json!({"edit": "add", "api": "usage", "account": "A8", "unit": "GB", "quantity": "0.5", "start": START}),
    ] {
        assert_eq!(client.post("/_simulator/edits", edit).await.status, 200);
    }
    assert_eq!(
        client.get("/_simulator/totals").await.json(),
        json!({"zuora": {"GB": {"records": 3, "quantity": "9.5"}}})
    );
    let shown = client.get("/object-query/usages").await;
    assert_eq!(shown.column("/data", "/quantity").to_string(), "[7,2,0.5]");
    assert_eq!(
        shown.column("/data", "/rbeStatus"),
        json!(["Pending", "Processed", "Pending"])
    );
    assert_eq!(
        client
            .post(
                "/_simulator/edits",
                json!({"edit": "delete", "id": books[0].id})
            )
            .await
            .status,
        400
    );
    client.post("/_simulator/reset", "").await;
    assert_eq!(client.get("/_simulator/books").await.json(), json!([]));
}

#[tokio::test(start_paused = true)]
async fn faults_are_set_from_outside() {
    let client = Client::gotransverse(|_| {});
    let write = async || client.post(BULK, bulk([event("s", 1)])).await.status;
    client.post("/_simulator/script", json!({"vendor": "gotransverse", "faults": [{"kind": "server_error", "status": 500, "stored": "nothing"}]})).await;
    assert_eq!(write().await, 500);
    client
        .post("/_simulator/faults", json!({"throttled": 1}))
        .await;
    assert_eq!(write().await, 429);
    assert_eq!(
        client
            .post("/_simulator/faults", json!({"throtled": 1}))
            .await
            .status,
        400
    );
    assert_eq!(
        client.get("/_simulator/stats").await.json()["gotransverse"]["faults"],
        2
    );
}

async fn post_event(server: &Server, key: u8) -> String {
    let body = bulk([event("s", key)]).to_string();
    let head = format!(
        "POST {BULK} HTTP/1.1\r\nhost: simulator\r\nconnection: close\r\nx-api-key: simulated-gotransverse-key-1\r\ncontent-length: {}",
        body.len()
    );
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn on_a_socket_a_dropped_exchange_closes_the_connection() {
    let simulator = Simulator::default();
    let before = jiff::Timestamp::now();
    let server = simulator.serve(0).await.unwrap();
    assert!(server.url().starts_with("http://127.0.0.1:") && simulator.now() >= before);
    simulator.script(Vendor::Gotransverse, [Fault::Refused, Fault::LostReply]);
    assert_eq!(
        (post_event(&server, 1).await, post_event(&server, 2).await),
        (String::new(), String::new())
    );
    assert!(post_event(&server, 3).await.starts_with("HTTP/1.1 200"));
    assert_eq!(simulator.books().len(), 2);

    let address = server.address();
    drop(server);
    let closed = async {
        while tokio::net::TcpListener::bind(address).await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), closed)
        .await
        .unwrap();
}
