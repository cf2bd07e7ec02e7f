//! The forge suite against the real Gitea.

use std::sync::{Arc, Mutex, Weak};

use sar_protocols::Code;
use sar_testkit::forge::{Driver, Gitea, LOGIN, Login, TestForge, failure};

/// Tests that overlap share one, since it is slow to start.
pub fn gitea() -> Arc<Gitea> {
    static RUNNING: Mutex<Weak<Gitea>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock().unwrap();
    let gitea = running.upgrade().unwrap_or_else(|| Arc::new(Gitea::start()));
    *running = Arc::downgrade(&gitea);
    gitea
}

sar_testkit::forge_suite!(gitea(), #[ignore = "needs Gitea: run .ci/real"]);

#[test]
#[ignore = "needs Gitea: run .ci/real"]
fn a_merge_that_gitea_has_not_recorded_counts_and_frees_the_branch() {
    let gitea = gitea();
    let run = Driver::started(&*gitea);
    let (number, head) = run.propose("work", "a");
    let tree = format!("{head}^{{tree}}");
    let merge = run.git(&["commit-tree", &tree, "-p", &run.root, "-p", &head, "-m", "Merge"]);
    run.push(&merge, "main").unwrap();

    run.merge(number, &head).unwrap();
    run.merge(number, &head).unwrap();

    let pull = gitea.api("GET", &format!("repos/{LOGIN}/{}/pulls/{number}", run.name), None);
    assert_eq!(pull.unwrap()["state"], "closed");
    assert_eq!(run.fetch("main").unwrap(), Some(merge));
}

#[test]
#[ignore = "needs Gitea: run .ci/real"]
fn a_device_login_names_the_ways_that_gitea_has() {
    let login = Login::new(&*gitea());
    let fault = failure(login.wait(login.authority.begin_device_login(&login.app)).map(drop));
    assert_eq!(fault.code, Code::Unsupported);
    assert!(fault.hint.contains("browser") && fault.hint.contains("token"));
}

#[test]
#[ignore = "needs Gitea: run .ci/real"]
fn a_push_to_a_repository_that_is_gone_does_not_blame_the_account() {
    let gitea = gitea();
    let mut run = Driver::started(&*gitea);
    let remote = run.remote.as_mut().unwrap();
    remote.clone_url = remote.clone_url.replace(".git", "-gone.git");
    assert_eq!(failure(run.push(&run.root, "main")).code, Code::NotFound);
}
