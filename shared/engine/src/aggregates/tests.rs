//! Tables of aggregates against a map, over many merges.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use meterpost_core::{Measure, Rounding, Take};

use super::{AggregateStore, Entry, Older};
use crate::ports::{Objects, SystemClock};
use crate::stored::aggregate::{Aggregate, AggregateId, Due, Flushed, Group, Position};
use crate::stored::work::Folder;
use crate::testing::Memory;

fn aggregate(records: u64) -> Aggregate {
    let period = Timestamp::UNIX_EPOCH..Timestamp::UNIX_EPOCH;
    Aggregate {
        group: Group {
            charge: None,
            take: Take::Sum,
            period,
            members: "m".repeat(400),
            lane: 0,
            unit: "GB".into(),
        },
        measure: Measure::Sum(records.into()),
        rounding: Rounding::default(),
        records,
        first_start_ms: 0,
        last_end_ms: None,
        due: Due::default(),
        flushed: Flushed::default(),
    }
}

#[tokio::test]
async fn tables_hold_what_a_map_does_and_leave_no_other_files() {
    for (seed, older) in [(1, Older::Combined), (2, Older::Replaced)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let objects: Arc<dyn Objects> = Arc::new(Memory::default());
        let store = AggregateStore::new(Folder::new(&objects, "keys/"), &SystemClock);
        let mut tables = Vec::new();
        let mut expected = BTreeMap::<Position, u64>::new();
        let mut position = || Position {
            id: AggregateId(random.u128(..3000) << 66),
            value: random.u128(..3),
        };
        for count in [4000, 1, 700, 2, 30, 1, 1, 300, 5] {
            let new: BTreeMap<_, _> = (0..count).map(|_| (position(), count)).collect();
            let mut writer = store.writer();
            for (position, records) in new {
                let aggregate = (position.value == 0).then(|| aggregate(records));
                writer
                    .push(&Entry {
                        position,
                        aggregate,
                    })
                    .await
                    .unwrap();
                let known = expected.entry(position).or_default();
                *known = records + if older == Older::Combined { *known } else { 0 };
            }
            store.add(&mut tables, writer, older).await.unwrap();
            store.delete_replaced().await;
        }
        assert!((2..=4).contains(&tables.len()), "{} tables", tables.len());
        let records = |entry: Entry| {
            (
                entry.position,
                entry.aggregate.map(|aggregate| aggregate.records),
            )
        };
        let wanted = |(position, records): (&Position, &u64)| {
            (*position, (position.value == 0).then_some(*records))
        };

        let mut reader = store.reader(&tables, older);
        for pair in &expected {
            assert_eq!(
                reader.next().await.unwrap().map(records),
                Some(wanted(pair))
            );
        }
        assert!(reader.next().await.unwrap().is_none());

        let mut reader = store.reader(&tables, older);
        for sought in std::collections::BTreeSet::from_iter((0..60).map(|_| position())) {
            let found = reader.find(sought).await.unwrap().map(records);
            assert_eq!(found, expected.get_key_value(&sought).map(wanted));
        }
        for key in objects.list("").await.unwrap() {
            assert!(
                tables.iter().any(|table| key.contains(&table.name)),
                "{key} is left over"
            );
        }
    }
}

#[test]
fn a_differences_key_leads_back_to_its_aggregate() {
    let id = AggregateId(0x0783_0011_2233_4455_6677_8899);
    assert_eq!(id.key(2).to_string(), "11223344556677889907830000000002");
    assert_eq!(AggregateId::of_key(id.key(2)), id);
}
