//! A stand-in for Inspire's CLI, whose jobs are local processes. The platform has no test instance.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use serde_json::Value;

use super::site::{Site, output_of, python_tool};
use crate::assert_offline;

pub struct InspireStandIn {
    site: Site,
}

impl InspireStandIn {
    /// The first is current at the start. Each sees only its own jobs.
    pub const ACCOUNTS: [&str; 2] = ["first", "second"];
    pub const PROJECTS: [&str; 2] = ["research", "teaching"];
    pub const GROUPS: [&str; 2] = ["cpu-room", "gpu-room"];
    pub const WORKSPACE: &str = "training";
    pub const IMAGE: &str = "base:1";

    /// Under `.ci/real`, the real CLI's parser has to accept each call first.
    pub fn start() -> Self {
        let stand_in = Self { site: Site::new() };
        let site = &stand_in.site;
        let interpreter = python_tool("python").map_or("/usr/bin/env python3".into(), |python| {
            assert_offline();
            fs::write(site.path("use-real-parser"), "").unwrap();
            python.display().to_string()
        });
        for folder in ["jobs", "parsed"] {
            fs::create_dir(site.path(folder)).unwrap();
        }
        for account in Self::ACCOUNTS {
            let folder = site.path("home/.inspire/accounts").join(account);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("config.toml"), "").unwrap();
        }
        stand_in.switch_account(Self::ACCOUNTS[0]);
        let script = format!("#!{interpreter}\n{}", include_str!("inspire_stand_in.py"));
        fs::write(stand_in.program(), script).unwrap();
        fs::set_permissions(stand_in.program(), Permissions::from_mode(0o755)).unwrap();
        stand_in
    }

    pub fn program(&self) -> PathBuf {
        self.site.path("cli")
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        vec![
            ("SAR_BACKENDS".into(), "inspire".into()),
            ("SAR_INSPIRE_BIN".into(), self.program().display().to_string()),
            ("SAR_INSPIRE_PROJECTS".into(), Self::PROJECTS.join(",")),
            ("SAR_INSPIRE_GROUPS".into(), Self::GROUPS.join(",")),
            ("SAR_INSPIRE_WORKSPACE".into(), Self::WORKSPACE.into()),
            ("SAR_INSPIRE_IMAGE".into(), Self::IMAGE.into()),
        ]
    }

    /// Gives its name. Its kind is `job`, and its workspace [`Self::WORKSPACE`].
    pub fn start_foreign(&self, script: &str) -> String {
        let name = format!("foreign-run-{}", fastrand::u16(..));
        let place = ["--workspace", Self::WORKSPACE, "--group", Self::GROUPS[0]];
        let needs = ["--project", Self::PROJECTS[0], "--quota", "0,1,1", "--image", Self::IMAGE];
        self.run(
            &[&["job", "create", "--name", &name, "--command", script], &place[..], &needs]
                .concat(),
        );
        name
    }

    /// The output of a call that must succeed.
    pub fn run(&self, arguments: &[&str]) -> String {
        output_of(
            self.site.command(self.program()).args(["--no-env-file", "--json"]).args(arguments),
        )
    }

    /// While it lasts, whatever needs the platform fails. Jobs run on.
    pub fn set_outage(&self, is_out: bool) {
        let switch = self.site.path("outage");
        if is_out { fs::write(switch, "") } else { fs::remove_file(switch) }.unwrap();
    }

    /// The next create takes effect, and fails all the same.
    pub fn lose_next_create_reply(&self) {
        fs::write(self.site.path("lose-reply"), "").unwrap();
    }

    /// The next create takes effect twice, as when the CLI sends it again by itself.
    pub fn repeat_next_create(&self) {
        fs::write(self.site.path("repeat-create"), "").unwrap();
    }

    pub fn switch_account(&self, alias: &str) {
        fs::write(self.site.path("home/.inspire/current"), alias).unwrap();
    }

    /// The arguments of each call so far.
    pub fn calls(&self) -> Vec<Vec<String>> {
        let calls = fs::read_to_string(self.site.path("calls")).unwrap_or_default();
        calls.lines().map(|call| serde_json::from_str(call).unwrap()).collect()
    }

    /// The current account's, each with its `name` and `status`.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let said = self.run(&[kind, "list", "--workspace", Self::WORKSPACE, "--all"]);
        serde_json::from_str::<Value>(&said).unwrap()["data"]["items"].as_array().unwrap().clone()
    }
}
