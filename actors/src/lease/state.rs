use sar_protocols::{Code, Fault, TurnId};
use serde::{Deserialize, Serialize};

/// Rises with every grant, and so shuts out whoever held the lease before.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fence(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeaseEvent {
    Granted { turn: TurnId, fence: Fence },
    Released,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    fence: Fence,
    holder: Option<TurnId>,
}

impl Lease {
    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// `None` while it is held. A lease has no term: only a writer's proven end frees it.
    pub fn grant(&self, turn: TurnId) -> Option<LeaseEvent> {
        self.holder
            .is_none()
            .then_some(LeaseEvent::Granted { turn, fence: Fence(self.fence.0 + 1) })
    }

    pub fn release(&self, turn: TurnId) -> Option<LeaseEvent> {
        (self.holder == Some(turn)).then_some(LeaseEvent::Released)
    }

    pub fn check(&self, turn: TurnId, fence: Fence) -> Result<(), Fault> {
        if self.holder == Some(turn) && self.fence == fence {
            return Ok(());
        }
        Err(Fault::new(
            Code::Fenced,
            format!("turn {turn} has ended"),
            "Make the call during a turn.",
        ))
    }

    pub fn apply(&mut self, event: &LeaseEvent) {
        match *event {
            LeaseEvent::Granted { turn, fence } => *self = Self { fence, holder: Some(turn) },
            LeaseEvent::Released => self.holder = None,
        }
    }
}
