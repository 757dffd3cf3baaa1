//! Reading `meterpost.yaml`.

use std::{fs, path::Path, time::Duration};

use meterpost_core::{
    Config, Every, Home, KeyKind, Mistakes, Node, OnError, Place, Responses, Retry, endpoint,
};

use crate::support::{assert_like, load, time};

const HEAD: &str = "connections:\n  c: {type: test}\nstreams:\n";

#[test]
fn every_shared_setting_is_read() {
    let (config, mistakes) = load(
        "stack: billing
connections:
  c: {type: test, secret: a/b, timezone: Europe/Berlin, concurrency: 3, timeout: 500ms, settle: 1h}
streams:
  a:
    connection: c
    was: old
    key: [id, line]
    not_before: 2026-01-01
    remember: 90d
    aggregate: {every: 1mo, cycle_day: 15}
    retry: {times: 0}
    on_error: stop
    responses: {stream: b}
    files: s3://usage/in
    logs: {to: s3://audit, role: 'arn:aws:iam::123456789012:role/logs'}
    input: {delimiter: tab, encoding: windows-1252, nulls: [NULL, '-']}
  b: {connection: c, key: source, max_rejected: 5, files: s3://usage/in-old/}",
    );
    assert_like(&mistakes, &[]);
    let (connection, a, b) = (
        config.connection("c").unwrap(),
        config.stream("a").unwrap(),
        config.stream("b").unwrap(),
    );
    assert_eq!(config.home, Home::Stack("billing".into()));
    assert_eq!(
        (
            connection.concurrency,
            connection.timeout.as_millis(),
            connection.settle.as_secs()
        ),
        (Some(3), 500, 3600)
    );
    assert_eq!(
        (&a.key, a.was.as_deref()),
        (
            &KeyKind::Fields(vec!["id".into(), "line".into()]),
            Some("old")
        )
    );
    assert_eq!(
        a.not_before.unwrap().fixed(),
        Some(time("2025-12-31T23:00:00Z"))
    );
    assert_eq!(
        (a.remember, a.retry.times, a.on_error),
        (Some(Duration::from_secs(90 * 86400)), 0, OnError::Stop)
    );
    assert_eq!(
        (a.aggregate.as_ref().unwrap().periods.every, &a.responses),
        (
            Every::Month { cycle_day: 15 },
            &Some(Responses::Stream("b".into()))
        )
    );
    assert_eq!(
        (
            a.files.as_ref().unwrap().prefix.as_str(),
            a.logs.as_ref().unwrap().prefix.as_str()
        ),
        ("in/", "")
    );
    assert_eq!(
        (a.input.options.delimiter, a.input.nulls.join(" ")),
        (Some(b'\t'), "NULL -".into())
    );
    assert_eq!(
        (b.max_rejected, b.retry, b.on_error),
        (5, Retry::default(), OnError::Ignore)
    );
}

#[test]
fn mistakes_come_together_each_with_its_line() {
    let yaml = "connections:\n  billing:\n    type: test\n    timezone: Berlin\n    ulr: x\nstreams:\n  a:\n    connection: biling\n    key: id\n  b:\n    connection: billing\n    on_eror: stop\n    on_existing: overwirte\n    retry: {times:3}\nstakc: x";
    assert_like(
        &load(yaml).1,
        &[
            "m.yaml:4: `Berlin` is not a time zone; did you mean `Europe/Berlin`?",
            "m.yaml:5: unknown setting `ulr`; did you mean `url`?",
            "m.yaml:8: there is no connection `biling`; did you mean `billing`?",
            "m.yaml:9: …write `[id]`",
            "m.yaml:10: `key` is missing; …",
            "m.yaml:12: unknown setting `on_eror`; did you mean `on_error`?",
            "m.yaml:13: …did you mean `overwrite`?",
            "m.yaml:14: …put a space after the colon",
            "m.yaml:15: unknown setting `stakc`; did you mean `stack`?",
        ],
    );
}

#[test]
fn settings_that_cannot_work_are_mistakes() {
    for (settings, message) in [
        ("key: source, remember: 9d", "`remember` needs record keys…"),
        ("key: content, remember: 3m", "`3m` is not an age…"),
        (
            "key: content, max_rejected: 1",
            "`max_rejected` applies only to `key: source`…",
        ),
        ("key: [id], version: v", "`version` applies only…"),
        (
            "key: content, on_existing: overwrite",
            "…only with `key: [fields]`…",
        ),
        (
            "key: [id], aggregate: {every: 1d}",
            "`aggregate` needs the tenant's time zone…",
        ),
        (
            "key: [id], not_before: 2026-01-01",
            "…needs the tenant's time zone…",
        ),
        ("key: []", "`key` is …"),
        ("key: [id], then: s", "…cycle: s → s"),
        ("key: [id], then: t", "there is no stream `t`…"),
        (
            "key: [id], responses: {queue: 'http://example.com/q'}",
            "plain http…",
        ),
        (
            "key: [id], files: 's3://usage/*.csv'",
            "…without wildcards)",
        ),
        (
            "key: [id], files: s3://usage, logs: s3://usage/logs",
            "…would read the logs as usage",
        ),
        (
            "key: [id], input: {date_format: '%d/%m'}",
            "…is not a pattern…",
        ),
        (
            "key: [id], input: {date_format: '%d/%M/%Y'}",
            "…is not a pattern…",
        ),
        (
            "key: [id], input: {date_format: '%d/%m/%Y %H:%m'}",
            "…is not a pattern…",
        ),
        (
            "key: [id], input: {date_format: '%d/%m/%Y %I:%M'}",
            "…is not a pattern…",
        ),
        ("key: [id], input: {timezone: EST}", "…is not a time zone…"),
        (
            "key: [id], retry: {first_wait: 5}",
            "`5` is not a duration…",
        ),
    ] {
        assert_like(
            &load(&format!("{HEAD}  s: {{connection: c, {settings}}}")).1,
            &[&format!("m.yaml:4: {message}")],
        );
    }
    let both = "connections: {c: {type: t, timezone: UTC}}\nstreams: {s: {connection: c, key: [id], on_existing: overwrite, aggregate: {every: 1d}}}";
    assert_like(&load(both).1, &["…`aggregate` excludes…"]);
}

#[test]
fn the_next_stream_must_know_how_values_are_written() {
    let mistakes = |next: &str| {
        load(&format!(
            "connections: {{c: {{type: t}}}}
streams:
  a: {{connection: c, key: [id], then: b, input: {{decimal: ',', nulls: [-1]}}}}
  b: {{connection: c, key: [id], input: {{{next}}}}}"
        ))
        .1
    };
    assert_like(
        &mistakes("nulls: [-1]"),
        &["m.yaml:3: `then` …`b` needs `input.decimal` too"],
    );
    assert_like(&mistakes("decimal: ','"), &["…`b` needs `input.nulls` too"]);
    assert_like(&mistakes("decimal: ',', nulls: [-1]"), &[]);
}

#[test]
fn streams_cannot_collide() {
    for (first, second, message) in [
        (
            "a: {then: b",
            "b: {responses: {stream: a}",
            "m.yaml:4: …cycle: a → b → a",
        ),
        (
            "a: {files: s3://usage/x",
            "b: {files: s3://usage/x/y",
            "m.yaml:5: `files` overlaps s3://usage/x/…",
        ),
        (
            "a: {on_error: stop",
            "b: {was: a",
            "m.yaml:5: `was` would share its keys…",
        ),
        (
            "a: {was: z",
            "b: {was: z",
            "m.yaml:5: `was` would share its keys…",
        ),
        (
            "a-b: {was: x",
            "A_B: {was: y",
            "m.yaml:5: the name `A_B` is taken by `a-b` at m.yaml:4",
        ),
        (
            "a: {was: a",
            "../b: {was: y",
            "m.yaml:5: `../b` cannot be a name…",
        ),
    ] {
        let rest = ", connection: c, key: content}";
        assert_like(
            &load(&format!("{HEAD}  {first}{rest}\n  {second}{rest}")).1,
            &[message],
        );
    }
}

#[test]
fn a_file_from_windows_with_anchors_reads_as_a_plain_one() {
    let yaml = format!(
        "\u{feff}x-base: &base\n  connection: c\n  key: &id [007]\n  on_error: stop\n{HEAD}  a:\n    on_error: ignore\n    <<: *base\n  b: {{connection: c, key: *id}}\n"
    );
    let (config, mistakes) = load(&yaml.replace('\n', "\r\n"));
    assert_like(&mistakes, &[]);
    assert!(
        config
            .streams
            .iter()
            .all(|stream| stream.key == KeyKind::Fields(vec!["007".into()])
                && stream.on_error == OnError::Ignore)
    );
    assert_eq!(config.streams[1].place.line, 11);
    assert_eq!(config.home, Home::State(".meterpost".into()));
}

#[test]
fn slips_of_the_editor_are_named() {
    for (line, message) in [
        ("    key: source", "`key` is set twice, here and on line 6"),
        ("\ton_error: stop", "…not tabs"),
        ("    map: {Note: {value: “GB”}}", "…typographic quotes…"),
        ("    on_error:\u{a0}stop", "…non-breaking space…"),
        ("    input: {date_format: %d/%m/%Y}", "…needs quotes"),
        ("    map: {Account: ids[0]}", "…needs quotes"),
        ("    map: {Note: {value: !important x}}", "the tag…"),
        ("    on_error:", "a value is missing here"),
        ("--- {a: b}", "a second document…"),
    ] {
        assert_like(
            &load(&format!(
                "{HEAD}  s:\n    connection: c\n    key: content\n{line}\n"
            ))
            .1,
            &[&format!("m.yaml:7: {message}")],
        );
    }
    assert_like(&load("# nothing\n").1, &["m.yaml: the file is empty"]);
}

#[test]
fn includes_and_tables_are_found_beside_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    let (main, shared) = (
        folder.path().join("m.yaml"),
        folder.path().join("shared/streams.yaml"),
    );
    fs::create_dir(folder.path().join("shared")).unwrap();
    fs::write(
        &main,
        "state: ledger\ninclude: shared/streams.yaml\nconnections: {c: {type: t}}",
    )
    .unwrap();
    fs::write(&shared, "include: ../m.yaml\nstreams: {s: {connection: c, key: content, map: {P: {table: p.csv, match: {a: b}, take: c}}}}").unwrap();
    let mut mistakes = Mistakes::default();
    let config = Config::load(&main, &mut mistakes);
    assert!(mistakes.is_empty(), "{mistakes}");
    assert_eq!(
        config.files(),
        [
            main.clone(),
            shared.clone(),
            folder.path().join("shared/p.csv")
        ]
    );
    assert_eq!(config.home, Home::State(folder.path().join("ledger")));

    fs::write(&shared, "stack: x\ninclude: gone.yaml").unwrap();
    Config::load(&main, &mut mistakes);
    assert_like(
        &[mistakes.to_string()],
        &[
            "…streams.yaml:1: `stack` belongs in the main file…streams.yaml:2: …gone.yaml: there is no such file",
        ],
    );
}

#[test]
fn credentials_stay_out_of_plain_http_and_out_of_mistakes() {
    let mut mistakes = Mistakes::default();
    let mut accepts = |url| {
        endpoint(
            &Node::from_text(url, &Place::new(Path::new("m.yaml"), 1)),
            &mut mistakes,
        )
        .is_some()
    };
    assert!(
        [
            "https://example.com/a",
            "http://127.0.0.1:8080",
            "http://localhost",
            "http://[::1]:1"
        ]
        .into_iter()
        .all(&mut accepts)
    );
    let refused = [
        "http://example.com",
        "http://localhost.example.com",
        "https://me:hunter2@example.com",
        "https://example.com/?key=hunter2",
        "ftp://example.com",
        "example.com",
    ];
    assert!(!refused.into_iter().any(accepts));
    let pasted = load("connections: {c: {type: t, secret: '{\"api_key\":\"hunter2\"}'}}\nstreams: {s: {connection: c, key: content}}").1;
    assert_like(&pasted, &["…never the secret itself"]);
    assert!(!format!("{mistakes}{pasted:?}").contains("hunter2"));
}
