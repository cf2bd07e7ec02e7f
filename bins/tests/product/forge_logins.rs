//! Signing in to the stand-in for GitHub.

use std::sync::Arc;

use sar_actors::repository::forge::{DeviceCode, Setback, Tokens};
use sar_protocols::Timestamp;
use sar_testkit::forge::{GitHubStandIn, LOGIN, Login, Phase, failure};

const POLL: &str = "POST /login/oauth/access_token";

fn begin(login: &Login) -> DeviceCode {
    login.wait(login.authority.begin_device_login(&login.app)).unwrap()
}

fn finish(login: &Login, code: &DeviceCode) -> Result<Tokens, Setback> {
    login.wait(login.authority.finish_device_login(&login.app, code))
}

fn polls(github: &GitHubStandIn) -> usize {
    github.requests().iter().filter(|request| *request == POLL).count()
}

#[test]
fn a_device_login_waits_for_the_user_at_the_pace_that_is_asked() {
    let github = Arc::new(GitHubStandIn::start());
    let mut login = Login::new(&*github);
    login.app.client_secret = None;
    let code = begin(&login);
    let (observed, user_code) = (Arc::downgrade(&github), code.user_code.clone());
    github.lose_reply("POST", "/access_token");
    github.on_request(move |step| {
        let github = observed.upgrade().unwrap();
        match (step.phase, polls(&github)) {
            (Phase::After, 2) => github.slow_down_next_poll(),
            (Phase::After, 3) => github.answer_device(&user_code, true),
            _ => {}
        }
    });

    let tokens = finish(&login, &code).unwrap();

    assert_eq!(polls(&github), 4, "lost, pending, slowed down and granted");
    assert_eq!(login.owner_of(&tokens.access).unwrap(), LOGIN);
    login.refresh(&tokens.refresh.unwrap()).unwrap();
}

#[test]
fn a_device_login_ends_when_it_is_denied_or_has_expired() {
    let github = GitHubStandIn::start();
    let login = Login::new(&github);
    let denied = begin(&login);
    github.answer_device(&denied.user_code, false);
    let expired = DeviceCode { expires_at: Timestamp::now(), ..begin(&login) };

    for (code, cause) in [(denied, "access_denied"), (expired, "expired")] {
        assert!(matches!(finish(&login, &code), Err(Setback::Refused(why)) if why.contains(cause)));
    }
}

#[test]
fn a_code_and_a_refresh_token_work_once() {
    let github = GitHubStandIn::start();
    github.browse_as("grace");
    let login = Login::new(&github);
    let code = login.authorise(&github);
    let old = login.redeem(&code).unwrap();
    let new = login.refresh(old.refresh.as_ref().unwrap()).unwrap();

    assert_eq!(login.owner_of(&new.access).unwrap(), "grace");
    assert!(matches!(login.redeem(&code), Err(Setback::Refused(_))));
    assert!(matches!(login.refresh(&old.refresh.unwrap()), Err(Setback::Refused(_))));
    assert!(matches!(login.owner_of(&old.access), Err(Setback::Refused(_))));
}

#[test]
fn a_wrong_application_is_named_as_the_cause() {
    let github = GitHubStandIn::start();
    let mut login = Login::new(&github);
    let code = login.authorise(&github);
    login.app.client_secret = Some("wrong".into());
    assert!(failure(login.redeem(&code).map(drop)).hint.contains("client id and secret"));
}

#[test]
fn tokens_of_one_user_share_an_id() {
    let github = GitHubStandIn::start();
    let login = Login::new(&github);
    let id = |name| login.wait(login.authority.user(&github.add_token(name).into())).unwrap().id;
    assert_eq!(id(LOGIN), id(LOGIN));
    assert_ne!(id(LOGIN), id("grace"));
}
