use std::{fs, path::Path, sync::Arc};

use proptest::{prelude::*, test_runner::RngSeed};
use sar_protocols::{Code, Timestamp};
use sar_runtime::journal::{Batch, Journal, RealDisk, StreamId};
use sar_testkit::{DiskFault, FaultyDisk};

const STREAM: StreamId = StreamId(7);

fn open(dir: &Path) -> Journal {
    Journal::open(&dir.join("journal"), Arc::new(RealDisk)).unwrap()
}

fn batch(stream: StreamId, after: u64, events: &[u64]) -> Batch {
    let mut batch = Batch::default();
    batch.append(stream, Some(after), Timestamp(1), events);
    batch
}

fn events(journal: &Journal, stream: StreamId, after: u64) -> Vec<u64> {
    journal
        .read(stream, after, usize::MAX)
        .unwrap()
        .into_iter()
        .map(|record| record.event)
        .collect()
}

#[tokio::test]
async fn streams_read_back_from_any_position_across_the_index_and_a_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let journal = open(dir.path());
    for round in 0..100 {
        let commits = (0..100).map(|stream| {
            journal.commit(batch(StreamId(stream), 2 * round, &[2 * round + 1, 2 * round + 2]))
        });
        futures_util::future::try_join_all(commits).await.unwrap();
    }

    for _ in 0..2 {
        for after in [0, 1, 81, 199, 200, u64::MAX] {
            assert_eq!(
                events(&journal, STREAM, after),
                (1..=200).filter(|seq| *seq > after).collect::<Vec<_>>()
            );
        }
        journal.reopen().unwrap();
    }
    let last = journal.read::<u64>(StreamId(99), 199, 1).unwrap().remove(0);
    assert!((100..10_000).contains(&last.epoch), "commits were not grouped: {last:?}");
}

#[tokio::test]
async fn a_cursor_replays_and_then_follows_without_a_gap() {
    let dir = tempfile::tempdir().unwrap();
    let journal = open(dir.path());
    journal.commit(batch(STREAM, 0, &[1, 2, 3])).await.unwrap();
    let mut cursor = journal.cursor(STREAM, 1);
    tokio::spawn(async move {
        for seq in 4..=300 {
            journal.commit(batch(STREAM, seq - 1, &[seq])).await.unwrap();
        }
    });

    let mut seen = Vec::new();
    while seen.last() != Some(&300) {
        seen.extend(cursor.next::<u64>(7).await.unwrap().into_iter().map(|record| record.event));
    }
    assert_eq!(seen, (2..=300).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_writer_that_has_fallen_behind_is_refused_whole() {
    let dir = tempfile::tempdir().unwrap();
    let journal = open(dir.path());
    journal.commit(batch(STREAM, 0, &[1])).await.unwrap();

    let mut stale = batch(STREAM, 0, &[9]);
    stale.put("key".into(), &9);
    assert_eq!(journal.commit(stale).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(
        (events(&journal, STREAM, 0), journal.entry::<u64>("key").unwrap()),
        (vec![1], None)
    );
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_left_as_it_was() {
    let dir = tempfile::tempdir().unwrap();
    let (path, journal) = (dir.path().join("journal"), open(dir.path()));
    let mut marked = Batch::default();
    marked.append(STREAM, None, Timestamp(1), &["a record worth keeping"]);
    journal.commit(marked).await.unwrap();
    journal.close();
    let sound = fs::read(&path).unwrap();

    let mut flipped = sound.clone();
    let places = sound.windows(7).enumerate().filter(|(_, bytes)| bytes == b"keeping");
    places.for_each(|(at, _)| flipped[at] ^= 1);
    let database = redb::Database::open(&path).unwrap();
    let write = database.begin_write().unwrap();
    write
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", 2)
        .unwrap();
    write.commit().unwrap();
    drop(database);
    let newer = fs::read(&path).unwrap();

    let cases = [
        (vec![], "damaged"),
        (vec![7; 9000], "damaged"),
        (sound[..sound.len() / 2].into(), "damaged"),
        (flipped, "damaged"),
        (newer, "newer format 2"),
    ];
    for (bytes, expected) in cases {
        fs::write(&path, &bytes).unwrap();
        let refusal = Journal::open(&path, Arc::new(RealDisk)).err().unwrap();
        assert!(refusal.message.contains(expected), "{refusal}");
        assert!(fs::read(&path).unwrap() == bytes, "the file was changed: {refusal}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_was_acknowledged_survives_faults_and_power_loss(faults in prop::collection::vec((0..40u32, any::<bool>(), any::<u64>()), 1..4)) {
        let (dir, disk) = (tempfile::tempdir().unwrap(), FaultyDisk::default());
        let journal = Journal::open(&dir.path().join("journal"), Arc::new(disk.clone())).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let mut acknowledged = 0;
        for (operations, is_full, seed) in faults {
            disk.fail_after(operations, if is_full { DiskFault::Full } else { DiskFault::SyncFails });
            let refusal = loop {
                match runtime.block_on(journal.commit(batch(STREAM, acknowledged, &[acknowledged + 1]))) {
                    Ok(()) => acknowledged += 1,
                    Err(refusal) => break refusal,
                }
            };
            prop_assert_eq!(refusal.code, Code::JournalUnavailable);
            journal.close();
            disk.heal();
            disk.lose_power(seed);
            journal.reopen().unwrap();

            let kept = events(&journal, STREAM, 0);
            prop_assert!((acknowledged..=acknowledged + 1).contains(&(kept.len() as u64)), "{acknowledged} {kept:?}");
            acknowledged = kept.len() as u64;
            prop_assert_eq!(kept, (1..=acknowledged).collect::<Vec<_>>());
        }
    }
}
