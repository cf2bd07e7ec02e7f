//! The real Gitea, from the `PATH`.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    os::unix::net::UnixDatagram,
    path::Path,
    process::{Child, Command, Stdio},
};

use sar_actors::repository::forge::Application;
use sar_protocols::workflow::file::Forge as Provider;
use serde_json::json;
use tempfile::TempDir;

use super::{Browser, LOGIN, TestForge};
use crate::{PATIENCE, assert_offline, processes};

const PASSWORD: &str = "only-for-this-test";

pub struct Gitea {
    pub url: String,
    /// [`LOGIN`]'s, with no more scopes than SAR needs.
    pub token: String,
    server: Child,
    dir: TempDir,
}

impl Gitea {
    pub fn start() -> Self {
        assert_offline();
        let dir = TempDir::new().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        fs::write(dir.path().join("app.ini"), configuration(dir.path(), port)).unwrap();

        // It reports its readiness as it would to systemd.
        let socket = dir.path().join("notify");
        let notices = UnixDatagram::bind(&socket).unwrap();
        notices.set_read_timeout(Some(PATIENCE)).unwrap();
        let log = dir.path().join("output");
        let output = File::create(&log).unwrap();
        let server = command(dir.path())
            .arg("web")
            .env("NOTIFY_SOCKET", socket)
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .expect("gitea on the PATH, where .ci/real puts it");
        let url = format!("http://127.0.0.1:{port}");
        let mut gitea = Self { url, token: String::new(), server, dir };
        let mut notice = [0; 256];
        while !notice.starts_with(b"READY=1") {
            let received = notices.recv(&mut notice);
            assert!(received.is_ok(), "Gitea did not start: {}", fs::read_to_string(&log).unwrap());
        }
        gitea.token = gitea.add_user(LOGIN);
        gitea
    }

    /// Gives the user's token.
    pub fn add_user(&self, login: &str) -> String {
        let output = command(self.dir.path())
            .args(["admin", "user", "create", "--username", login, "--password", PASSWORD])
            .args(["--email", &format!("{login}@example.org"), "--must-change-password=false"])
            .args(["--access-token", "--access-token-scopes", "write:repository,write:user"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let said = String::from_utf8(output.stdout).unwrap();
        let line = said.lines().find(|line| line.starts_with("Access token")).unwrap();
        line.rsplit(' ').next().unwrap().into()
    }
}

impl TestForge for Gitea {
    fn provider(&self) -> Provider {
        Provider::Gitea
    }

    fn url(&self) -> &str {
        &self.url
    }

    fn token(&self) -> &str {
        &self.token
    }

    fn application(&self, redirect_url: &str) -> Application {
        let wanted =
            json!({"name": "SAR", "redirect_uris": [redirect_url], "confidential_client": false});
        let made = self.api("POST", "user/applications/oauth2", Some(wanted)).unwrap();
        Application { client_id: made["client_id"].as_str().unwrap().into(), client_secret: None }
    }

    fn authorise(&self, authorisation_url: &str) -> String {
        let mut browser = Browser::default();
        let credentials = [("user_name", LOGIN), ("password", PASSWORD)];
        browser.submit(&format!("{}/user/login", self.url), &credentials);
        let consent = browser.get(authorisation_url).text;
        let hidden = consent.split(r#"type="hidden" name=""#).skip(1).filter_map(|input| {
            let (name, rest) = input.split_once(r#"" value=""#)?;
            Some((name, rest.split('"').next()?))
        });
        let fields: Vec<_> = hidden.chain([("granted", "true")]).collect();
        browser.submit(&format!("{}/login/oauth/grant", self.url), &fields).location.unwrap()
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
        processes::beneath(self.dir.path()).iter().for_each(processes::Process::kill);
    }
}

fn command(dir: &Path) -> Command {
    let mut command = Command::new("gitea");
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", dir);
    command.current_dir(dir).stdin(Stdio::null()).arg("--config").arg(dir.join("app.ini"));
    command
}

/// Pages are small, so that a few pull requests need several.
fn configuration(dir: &Path, port: u16) -> String {
    let dir = dir.display();
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {dir}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 2
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"
    )
}
