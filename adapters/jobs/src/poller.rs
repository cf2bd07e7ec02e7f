//! One question for all that is waited for at a backend, asked less often while nothing changes.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The error is the cause of an outage. `None` comes before the first answer.
pub type Answer<T> = Option<Result<T, String>>;
type Ask<K, T> = dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Vec<T>, String>> + Send + Sync;

pub struct Poller<K, T>(Arc<Shared<K, T>>);

struct Shared<K, T> {
    ask: Box<Ask<K, T>>,
    /// `None` while no task polls.
    watched: Mutex<Option<Vec<Watched<K, T>>>>,
    hurry: Arc<Notify>,
}

type Watched<K, T> = (K, watch::Sender<Answer<T>>);

impl<K: Clone + Send + Sync + 'static, T: PartialEq + Send + Sync + 'static> Poller<K, T> {
    /// `ask` answers for each key, in their order.
    pub fn new(
        ask: impl Fn(Vec<K>) -> BoxFuture<'static, Result<Vec<T>, String>> + Send + Sync + 'static,
    ) -> Self {
        let (watched, hurry) = Default::default();
        Self(Arc::new(Shared { ask: Box::new(ask), watched, hurry }))
    }

    /// Its answers are to questions asked after this call. Dropping it ends the watch.
    pub fn watch(&self, key: K) -> watch::Receiver<Answer<T>> {
        let (answers, receiver) = watch::channel(None);
        let mut watched = self.0.watched.lock();
        let watched = watched.get_or_insert_with(|| {
            tokio::spawn(poll(Arc::downgrade(&self.0)));
            Vec::new()
        });
        watched.push((key, answers));
        self.hurry();
        receiver
    }

    /// Something is about to change.
    pub fn hurry(&self) {
        self.0.hurry.notify_one();
    }
}

async fn poll<K: Clone, T: PartialEq>(shared: Weak<Shared<K, T>>) {
    let mut wait = SHORTEST_WAIT;
    while let Some(shared) = shared.upgrade() {
        let (keys, senders): (Vec<_>, Vec<_>) = {
            let mut watched = shared.watched.lock();
            watched.iter_mut().for_each(|all| all.retain(|(_, answers)| !answers.is_closed()));
            watched.take_if(|all| all.is_empty());
            let Some(all) = &*watched else { return };
            all.iter().cloned().unzip()
        };
        let answers: Vec<_> = match (shared.ask)(keys).await {
            Ok(answers) => answers.into_iter().map(Ok).collect(),
            Err(outage) => senders.iter().map(|_| Err(outage.clone())).collect(),
        };
        let mut has_changed = false;
        for (sender, answer) in senders.into_iter().zip(answers) {
            has_changed |= sender.send_if_modified(|known| {
                let is_news = known.as_ref() != Some(&answer);
                *known = Some(answer);
                is_news
            });
        }
        // A busy cluster always has news, so that only halves the wait.
        wait = if has_changed { wait / 2 } else { wait * 3 / 2 }.clamp(SHORTEST_WAIT, LONGEST_WAIT);
        let hurry = shared.hurry.clone();
        drop(shared);
        sleep(SHORTEST_WAIT).await;
        tokio::select! {
            () = sleep(wait - SHORTEST_WAIT) => {}
            () = hurry.notified() => wait = SHORTEST_WAIT,
        }
    }
}
