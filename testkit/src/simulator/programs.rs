//! The keepers of `git.setup` and `git.check`.

use std::{collections::BTreeMap, path::PathBuf};

use async_trait::async_trait;
use sar_actors::session::{
    Seat,
    process::{Exit, Frame, Launch, Presence, Process, Processes},
};
use sar_protocols::{Fault, Timestamp, TurnId};

use super::{outside::Port, promises::ONCE};

type Key = (PathBuf, TurnId);

#[derive(Default)]
pub struct Programs(BTreeMap<Key, Program>);

#[derive(Default)]
struct Program {
    exit: Option<Exit>,
    is_released: bool,
}

impl Programs {
    pub fn lose_power(&mut self) {
        self.0.values_mut().for_each(|program| _ = program.exit.get_or_insert(Exit::Lost));
    }
}

struct Attached(Port, Key);

#[async_trait]
impl Processes for Port {
    fn check(&self, _: &Seat) -> Result<(), Fault> {
        Ok(())
    }

    async fn find(
        &self,
        seat: &Seat,
        id: TurnId,
        _: u64,
    ) -> Result<Option<Box<dyn Process>>, Fault> {
        let key = (seat.keepers_dir(), id);
        let is_kept = self.lock().programs.0.get(&key).is_some_and(|it| !it.is_released);
        Ok(is_kept.then(|| Box::new(Attached(self.clone(), key)) as _))
    }

    async fn launch(&self, seat: &Seat, id: TurnId, _: Launch) -> Result<Box<dyn Process>, Fault> {
        let key = (seat.keepers_dir(), id);
        let earlier = self.lock().programs.0.insert(key.clone(), Program::default());
        assert!(earlier.is_none(), "{ONCE}: {key:?} is launched again");
        self.count("git: setups and checks");
        Ok(Box::new(Attached(self.clone(), key)))
    }

    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault> {
        self.pause().await;
        let own = seat.keepers_dir();
        for ((dir, id), program) in &mut self.lock().programs.0 {
            if *dir == own && !keep.contains(id) {
                program.exit.get_or_insert(Exit::Stopped);
                program.is_released = true;
            }
        }
        Ok(())
    }

    fn presence(&self, _: &Seat, _: TurnId, _: u64) -> Presence {
        panic!("only a Project asks, and the simulator has none")
    }

    fn span(&self, _: &Seat, _: TurnId) -> Option<[Timestamp; 2]> {
        None
    }

    fn stage(&self, _: &Seat, _: TurnId, _: Launch) -> Result<String, Fault> {
        panic!("the simulator places no process")
    }

    fn exit_of_staged(&self, _: &Seat, _: TurnId) -> Result<Option<Exit>, Fault> {
        Ok(None)
    }
}

impl Attached {
    fn end(&self, exit: Exit) -> Exit {
        self.0.lock().programs.0.get_mut(&self.1).unwrap().exit.get_or_insert(exit).clone()
    }
}

#[async_trait]
impl Process for Attached {
    async fn send(&mut self, _: &str, _: &[u8], _: bool) {}

    async fn stop(&mut self) {
        self.end(Exit::Stopped);
        self.0.pause().await
    }

    async fn next(&mut self) -> Result<Frame, Fault> {
        self.0.pause().await;
        let exit = match () {
            () if self.0.mishap(12, "git: setups and checks that are lost") => Exit::Lost,
            () => Exit::Code(self.0.mishap(8, "git: setups and checks that fail").into()),
        };
        Ok(Frame::Exit(self.end(exit)))
    }

    fn offset(&self) -> u64 {
        0
    }
}
