use std::sync::Arc;

use sar_actors::repository::{Benches, GitSpec, Report, RepositoryEvent};
use sar_protocols::api::SendMode;

use crate::simulation::{Simulation, complete, graph};

#[test]
fn a_reopened_run_makes_no_checkout_until_its_wrap_up_has_ended_and_sets_each_up_again() {
    let mut run = Simulation::of(graph(&[], "main"));
    run.finish_with(complete());
    Arc::make_mut(&mut run.run.spec).git = Some(GitSpec::default());
    (run.run.repository.is_founded, run.run.repository.set_up) = (true, ["main".into()].into());
    let mut benches = Benches::default();
    benches.direct(&run.run, true, |chore, _| chore);
    let wrap_up = benches.under_way().next().unwrap().clone();

    benches.direct(&run.send(SendMode::Wait).run, false, |chore, _| chore);
    assert_eq!(Vec::from_iter(benches.under_way()), [&wrap_up]);

    let ended = Ok(Some(RepositoryEvent::WrappedUp { rescued: Vec::new() }));
    run.step(benches.hear(Report::Ended(wrap_up, ended))).unwrap();
    benches.direct(&run.run, false, |chore, _| chore);
    assert!(format!("{:?}", benches.under_way().next().unwrap().job).starts_with("Prepare"));
    assert!(run.run.repository.set_up.is_empty());
}
