use std::{path::Path, sync::Arc};

use sar_protocols::Timestamp;
use sar_runtime::journal::{Batch, Journal, RealDisk, StreamId, View};

const KEPT: StreamId = StreamId(7);
const GONE: StreamId = StreamId(1 << 49 | 7);
/// Several sweeps' worth, in the index and beyond it.
const ROWS: u64 = 2500;

fn open(path: &Path) -> Journal {
    Journal::open(path, Arc::new(RealDisk)).unwrap()
}

async fn filled(path: &Path) -> Journal {
    let journal = open(path);
    for start in (0..ROWS).step_by(100) {
        let mut batch = Batch::default();
        for n in start..start + 100 {
            batch.append(KEPT, None, Timestamp(1), &[2 * n + 1, 2 * n + 2]);
            batch.append(GONE, None, Timestamp(1), &[n]);
        }
        journal.commit(batch).await.unwrap();
    }
    journal
}

async fn append(journal: &Journal, stream: StreamId, after: u64) -> bool {
    let mut batch = Batch::default();
    batch.append(stream, Some(after), Timestamp(1), &[after + 1]);
    journal.commit(batch).await.is_ok()
}

fn events(journal: &Journal, stream: StreamId) -> Vec<u64> {
    journal.read(stream, 0, usize::MAX).unwrap().into_iter().map(|it| it.event).collect()
}

#[track_caller]
fn assert_sound(view: &View, records: u64) {
    let report = view.verify(|_| Ok(()));
    assert_eq!((report.problems, report.records), (Vec::new(), records));
}

#[tokio::test]
async fn a_forgotten_stream_can_begin_again_but_its_positions_and_epochs_are_never_reused() {
    let dir = tempfile::tempdir().unwrap();
    let journal = filled(&dir.path().join("journal")).await;
    let (end, last) = (journal.log_end().unwrap(), journal.read::<u64>(GONE, ROWS - 1, 1).unwrap());
    journal.forget(GONE, Batch::default()).await.unwrap();
    assert_eq!(
        (events(&journal, GONE).len(), events(&journal, KEPT).len()),
        (0, 2 * ROWS as usize)
    );
    assert!(journal.rows(0).unwrap().iter().all(|row| row.stream == KEPT));
    journal.forget(KEPT, Batch::default()).await.unwrap();
    journal.reopen().unwrap();

    assert!(append(&journal, GONE, 0).await);
    let rows = journal.follow_log(0).next().await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.position)), [end]);
    assert!(rows[0].records::<u64>().unwrap()[0].epoch > last[0].epoch);
    assert_sound(&journal.view().unwrap(), 1);
}

#[tokio::test]
async fn a_stream_is_whole_or_gone_at_every_moment_and_a_restart_finishes_forgetting_it() {
    let dir = tempfile::tempdir().unwrap();
    let journal = filled(&dir.path().join("journal")).await;
    let mut batch = Batch::default();
    batch.put("forgotten".into(), &true);
    let (forgetting, mut views) = (journal.clone(), Vec::new());
    let forgetting = tokio::spawn(async move { forgetting.forget(GONE, batch).await });
    while !forgetting.is_finished() {
        views.push(journal.view().unwrap());
        journal.barrier().await.unwrap();
        tokio::task::yield_now().await;
    }

    // Each is what a crash at that moment would have left.
    for (n, view) in views.iter().take(8).enumerate() {
        let path = dir.path().join(n.to_string());
        view.copy_to(std::fs::File::create_new(&path).unwrap()).unwrap();
        let copy = open(&path);
        let is_gone = copy.entry::<bool>("forgotten").unwrap().is_some();
        let left = if is_gone { 0 } else { ROWS };
        assert_eq!(events(&copy, GONE).len() as u64, left);
        assert_sound(view, 2 * ROWS + left);
        // It is refused only until the sweep is over, and each commit takes that further.
        let mut tries = 0;
        while !append(&copy, GONE, left).await {
            tries += 1;
            assert!(tries < 20);
        }
        assert_sound(&copy.view().unwrap(), 2 * ROWS + left + 1);
    }
}

#[tokio::test]
async fn a_trimmed_stream_keeps_its_numbers() {
    let dir = tempfile::tempdir().unwrap();
    let journal = filled(&dir.path().join("journal")).await;
    journal.trim(KEPT, 2 * ROWS - 3).await.unwrap();
    assert_eq!(events(&journal, KEPT), Vec::from_iter(2 * ROWS - 2..=2 * ROWS));

    journal.trim(KEPT, u64::MAX).await.unwrap();
    journal.reopen().unwrap();
    assert!(!append(&journal, KEPT, 0).await && append(&journal, KEPT, 2 * ROWS).await);
    assert_eq!(events(&journal, KEPT), [2 * ROWS + 1]);
    assert_sound(&journal.view().unwrap(), ROWS + 1);
}
