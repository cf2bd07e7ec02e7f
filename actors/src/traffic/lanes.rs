//! What the proxy remembers of each gateway until the daemon stops.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sar_protocols::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<String, Lane>>);

#[derive(Default)]
struct Lane {
    /// A new cap starts a new count: requests under the old one run out on their own.
    cap: Option<(u32, Arc<Semaphore>)>,
    /// The models that have had a limit or an outage, and until when.
    resting: HashMap<String, Timestamp>,
}

impl Lanes {
    /// Waits, first come first served, until the gateway has room.
    pub async fn enter(&self, gateway: &str, cap: Option<u32>) -> Option<OwnedSemaphorePermit> {
        let cap = cap?;
        let places = {
            let mut lanes = self.0.lock();
            let lane = lanes.entry(gateway.into()).or_default();
            lane.cap.take_if(|(old, _)| *old != cap);
            lane.cap.get_or_insert_with(|| (cap, Arc::new(Semaphore::new(cap as usize)))).1.clone()
        };
        places.acquire_owned().await.ok()
    }

    pub fn rest(&self, gateway: &str, model: &str, until: Timestamp) {
        let mut lanes = self.0.lock();
        let (resting, now) =
            (&mut lanes.entry(gateway.into()).or_default().resting, Timestamp::now());
        resting.retain(|_, until| *until > now);
        resting.insert(model.into(), until);
    }

    pub fn rests_until(&self, gateway: &str, model: &str) -> Option<Timestamp> {
        self.0
            .lock()
            .get(gateway)?
            .resting
            .get(model)
            .copied()
            .filter(|until| *until > Timestamp::now())
    }

    pub fn forgive(&self, gateway: &str) {
        self.0.lock().entry(gateway.into()).and_modify(|lane| lane.resting.clear());
    }
}
