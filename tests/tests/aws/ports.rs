//! One behaviour suite for the stores of both homes.

use anyhow::Result;
use bytes::Bytes;
use futures::future::try_join_all;
use meterpost_engine::ports::{Action, COMMIT_CHANGES_MAX, Change, Expect, Ledger, Objects, Scan};
use meterpost_local::StateFolder;
use meterpost_simulator::Options;
use meterpost_tests::emulator::Site;

use crate::usage::zuora;

#[tokio::test]
async fn a_state_folder_keeps_the_ports_promises() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let state = StateFolder::open(folder.path())?;
    check(&*state.objects, &*state.ledger).await
}

#[tokio::test]
async fn a_stack_keeps_the_ports_promises() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;
    check(&*deployed.stack.objects(), &*deployed.stack.ledger()).await
}

async fn check(objects: &dyn Objects, ledger: &dyn Ledger) -> Result<()> {
    objects_are_replaced_and_read_in_part(objects).await?;
    lists_are_whole_and_in_order(objects).await?;
    a_commit_is_all_or_nothing(ledger).await?;
    one_of_several_racers_wins(ledger).await?;
    scans_go_both_ways_and_past_a_page(ledger).await
}

async fn objects_are_replaced_and_read_in_part(objects: &dyn Objects) -> Result<()> {
    let key = "work/one/file";
    assert_eq!(objects.get(key).await?, None);
    assert!(objects.get_range(key, 0..1).await.is_err());
    objects.put(key, Bytes::new()).await?;
    assert_eq!(objects.get(key).await?, Some(Bytes::new()));
    objects.put(key, "0123456789".into()).await?;
    assert_eq!(objects.get(key).await?.unwrap(), "0123456789");
    assert_eq!(objects.get_range(key, 2..5).await?, "234");
    assert_eq!(objects.get_range(key, 4..4).await?, "");
    assert!(objects.get_range(key, 8..11).await.is_err());
    objects.delete(&[]).await?;
    objects
        .delete(&[key.into(), "work/one/missing".into()])
        .await?;
    assert_eq!(objects.get(key).await?, None);
    Ok(())
}

async fn lists_are_whole_and_in_order(objects: &dyn Objects) -> Result<()> {
    // S3 lists and deletes 1,000 at a time.
    let mut keys: Vec<_> = (0..1001)
        .map(|number| format!("work/many/a/{number:04}"))
        .collect();
    keys.insert(0, "work/many/a.b".into());
    keys.push("work/many/b".into());
    for keys in keys.chunks(16) {
        try_join_all(keys.iter().map(|key| objects.put(key, "x".into()))).await?;
    }
    assert_eq!(objects.list("work/many/").await?, keys);
    assert_eq!(objects.list("work/many/a/100").await?, ["work/many/a/1000"]);
    assert!(objects.list("work/none/").await?.is_empty());
    objects.delete(&keys[1..]).await?;
    assert_eq!(objects.list("work/man").await?, keys[..1]);
    Ok(())
}

fn put(partition: &str, id: &str, expect: Expect, revision: u64, body: &str) -> Change {
    Change {
        partition: partition.into(),
        id: id.into(),
        expect,
        action: Action::Put {
            revision,
            body: body.into(),
        },
    }
}

async fn a_commit_is_all_or_nothing(ledger: &dyn Ledger) -> Result<()> {
    let stored = async |id| {
        Ok::<_, anyhow::Error>(
            ledger
                .get("p", id)
                .await?
                .map(|found| (found.revision, found.body)),
        )
    };
    let delete = |id, expect| Change {
        action: Action::Delete,
        ..put("p", id, expect, 0, "")
    };
    assert!(ledger.commit(&[]).await?);
    assert!(
        ledger
            .commit(&[put("p", "a", Expect::Absent, u64::MAX, "é")])
            .await?
    );
    for unmet in [
        put("p", "a", Expect::Absent, 2, "new"),
        put("p", "a", Expect::Revision(u64::MAX - 1), 2, "new"),
        put("p", "missing", Expect::Revision(1), 2, "new"),
        delete("a", Expect::Revision(1)),
    ] {
        assert!(
            !ledger
                .commit(&[put("p", "b", Expect::Anything, 1, "new"), unmet])
                .await?
        );
        assert_eq!(
            (stored("a").await?, stored("b").await?),
            (Some((u64::MAX, "é".into())), None)
        );
    }
    let changes = [
        delete("a", Expect::Revision(u64::MAX)),
        delete("missing", Expect::Anything),
        put("p", "b", Expect::Anything, 1, "new"),
    ];
    assert!(ledger.commit(&changes).await?);
    assert_eq!(
        (stored("a").await?, stored("b").await?),
        (None, Some((1, "new".into())))
    );
    assert_eq!(ledger.get("other", "b").await?, None);
    Ok(())
}

async fn one_of_several_racers_wins(ledger: &dyn Ledger) -> Result<()> {
    let race = async |racer| {
        ledger
            .commit(&[put("race", "lease", Expect::Absent, racer, "{}")])
            .await
    };
    let won = try_join_all((0..8).map(race)).await?;
    let winners: Vec<_> = (0..8).filter(|&racer| won[racer as usize]).collect();
    assert_eq!(
        winners,
        [ledger.get("race", "lease").await?.unwrap().revision]
    );
    Ok(())
}

async fn scans_go_both_ways_and_past_a_page(ledger: &dyn Ledger) -> Result<()> {
    // DynamoDB ends a page at 1 MB.
    let (ids, body): (Vec<_>, _) = (
        (0..COMMIT_CHANGES_MAX)
            .map(|id| format!("run/{id:03}"))
            .collect(),
        "x".repeat(25_000),
    );
    let changes: Vec<_> = ids
        .iter()
        .rev()
        .map(|id| put("scan", id, Expect::Absent, 1, &body))
        .collect();
    assert!(ledger.commit(&changes).await?);
    let scan = async |after, descending, limit| {
        let found = ledger
            .scan(
                "scan",
                Scan {
                    after,
                    descending,
                    limit,
                },
            )
            .await?;
        Ok::<Vec<_>, anyhow::Error>(found.into_iter().map(|document| document.id).collect())
    };
    assert_eq!(scan(None, false, 1000).await?, ids);
    assert_eq!(scan(Some("run/009"), false, 60).await?, ids[10..70]);
    assert_eq!(scan(None, true, 2).await?, ["run/099", "run/098"]);
    assert_eq!(
        scan(Some("run/001x"), true, 5).await?,
        ["run/001", "run/000"]
    );
    assert!(scan(Some("run/099"), false, 5).await?.is_empty());
    Ok(())
}
