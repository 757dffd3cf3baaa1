//! A table in S3, read from a state folder.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::bench::{Bench, Ran, outcomes};
use crate::destination::Destination;

const MAP: &str = "map: { UOM: unit, Quantity: quantity, StartDateTime: time, \
    AccountNumber: { table: 's3://crm/accounts.csv', match: { customer: account }, take: number } }";

/// Answers every request with one object, whose ETag is its length.
struct OneObject {
    url: String,
    content: Arc<Mutex<Option<&'static str>>>,
}

impl OneObject {
    fn serve() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let content = Arc::new(Mutex::new(None));
        let served = content.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                let (status, body) = match *served.lock().unwrap() {
                    Some(content) => (200, content),
                    None => (404, "<Error><Code>NoSuchKey</Code></Error>"),
                };
                let length = str::len(body);
                let headers = format!("Content-Length: {length}\r\nETag: \"{length}\"");
                let reply =
                    format!("HTTP/1.1 {status} X\r\n{headers}\r\nConnection: close\r\n\r\n{body}");
                let _ = client.write_all(reply.as_bytes());
            }
        });
        Self { url, content }
    }

    fn put(&self, content: &'static str) {
        *self.content.lock().unwrap() = Some(content);
    }

    fn run(&self, bench: &Bench, words: &str) -> Ran {
        let mut command = bench.command(words);
        command.env("AWS_ENDPOINT_URL", &self.url);
        command.env("AWS_REGION", "us-east-1");
        command.output().unwrap().into()
    }
}

#[test]
fn files_wait_for_their_table_and_need_not_come_again() {
    let (bench, s3) = (Destination::Usage.bench(&[MAP]), OneObject::serve());
    let row = "e1,c1,MEGABYTE,5,2026-03-04T10:00:00Z";
    bench.write(
        "good.csv",
        format!("id,account,unit,quantity,time\n{row}\n"),
    );
    bench.write("bad.csv", "some,other,columns\n1,2,3\n");
    bench.run("check").exits(0);
    let preview = s3.run(&bench, "preview usage good.csv");
    preview.exits(1).says("s3://crm/accounts.csv: NoSuchKey");
    let held = s3.run(&bench, "run usage good.csv bad.csv --json");
    let held = held.exits(1).says("NoSuchKey").receipts();
    assert_eq!([&held[0]["status"], &held[1]["status"]], ["held"; 2]);
    std::fs::remove_file(bench.path("good.csv")).unwrap();

    s3.put("customer,number\nc1,A-7\n");
    let ended = s3.run(&bench, "resume usage --json").exits(1).receipts();
    assert_eq!(outcomes(&ended[0]), "1 delivered");
    assert_eq!(ended[0]["run"], held[0]["run"]);
    assert_eq!(ended[0]["tables"]["s3://crm/accounts.csv"], "23");
    assert_eq!(ended[1]["status"], "refused");
    assert_eq!(bench.simulator.books()[0].account, "A-7");
    assert!(bench.state_files("work").is_empty());
}

#[test]
fn an_address_must_name_one_file() {
    let bench = Destination::Usage.bench(&[&MAP.replace("accounts.csv", "")]);
    bench.run("check").exits(2).says("a file such as s3://");
}
