use std::collections::BTreeMap;

use sar_protocols::{Code, Fault, Name, TurnId};
use serde::{Deserialize, Serialize};

/// Rises with every grant, and so shuts out whoever held the lease before.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fence(pub u64);

/// What a turn may write, and with whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Share {
    /// The workspace, alone.
    #[default]
    Whole,
    /// The workspace, beside the other Agents of a group.
    Joint,
    /// This Agent's checkout, alone.
    Checkout(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeaseEvent {
    Granted { turn: TurnId, fence: Fence, share: Share },
    Released { turn: TurnId },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    fence: Fence,
    holders: BTreeMap<TurnId, (Fence, Share)>,
}

impl Lease {
    pub fn fence_of(&self, turn: TurnId) -> Fence {
        self.holders.get(&turn).map_or(Fence::default(), |(fence, _)| *fence)
    }

    /// `None` while another writer is in the way. A lease has no term: only a proven end frees it.
    pub fn grant(&self, turn: TurnId, share: Share) -> Option<LeaseEvent> {
        let is_free = self.holders.values().all(|(_, held)| match (held, &share) {
            (Share::Checkout(one), Share::Checkout(other)) => one != other,
            both => both == (&Share::Joint, &Share::Joint),
        });
        is_free.then_some(LeaseEvent::Granted { turn, fence: Fence(self.fence.0 + 1), share })
    }

    pub fn release(&self, turn: TurnId) -> Option<LeaseEvent> {
        self.holders.contains_key(&turn).then_some(LeaseEvent::Released { turn })
    }

    pub fn check(&self, turn: TurnId, fence: Fence) -> Result<(), Fault> {
        match self.holders.get(&turn) {
            Some((held, _)) if *held == fence => Ok(()),
            _ => Err(Fault::new(
                Code::Fenced,
                format!("turn {turn} has ended"),
                "Make the call during a turn.",
            )),
        }
    }

    pub fn apply(&mut self, event: &LeaseEvent) {
        match event {
            LeaseEvent::Granted { turn, fence, share } => {
                self.fence = *fence;
                self.holders.insert(*turn, (*fence, share.clone()));
            }
            LeaseEvent::Released { turn } => drop(self.holders.remove(turn)),
        }
    }
}
