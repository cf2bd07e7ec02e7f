//! The real Ray: one head with 8 CPUs, behind a token.

use std::{fs, path::PathBuf, process::Command, thread};

use reqwest::{Client, Method, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::site::{Site, free_port, output_of, python_tool};
use crate::{assert_offline, in_time};

pub struct Ray {
    pub url: String,
    site: Site,
}

impl Ray {
    pub fn start() -> Self {
        assert_offline();
        let port = free_port();
        let ray = Self { url: format!("http://127.0.0.1:{port}"), site: Site::new() };
        // Without this file it asks the metadata services of clouds where it is.
        fs::write(ray.site.path("home/ray_bootstrap_config.yaml"), "{}").unwrap();
        output_of(ray.command().args(["get-auth-token", "--generate"]));

        let mut start = ray.command();
        start.args(["start", "--head", "--disable-usage-stats"]);
        start.args(["--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"]);
        start.args(["--num-cpus=8", "--num-gpus=0", "--object-store-memory=100000000"]);
        start.args(["--min-worker-port=0", "--max-worker-port=0"]);
        start.arg(format!("--port={}", free_port())).arg(format!("--dashboard-port={port}"));
        start.arg(format!("--dashboard-agent-listen-port={}", free_port()));
        start.arg("--temp-dir").arg(ray.site.path("ray"));
        let mut starter = ray.site.start_daemon(&mut start);
        let status = in_time("Ray to start", move || starter.wait().unwrap());
        assert!(status.success(), "{}", fs::read_to_string(ray.site.path("log")).unwrap());
        ray.site.await_that("Ray answers", || ray.request(Method::GET, "", None).is_ok());
        ray
    }

    pub fn token_file(&self) -> PathBuf {
        self.site.path("home/.ray/auth_token")
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        vec![
            ("SAR_BACKENDS".into(), "ray".into()),
            ("SAR_RAY_URL".into(), self.url.clone()),
            ("SAR_RAY_TOKEN_FILE".into(), self.token_file().display().to_string()),
        ]
    }

    /// Gives its submission id.
    pub fn start_foreign(&self, script: &str) -> String {
        let id = format!("foreign-{}", fastrand::u32(..));
        let job = json!({"submission_id": id, "entrypoint": script});
        self.request(Method::POST, "", Some(job)).unwrap();
        id
    }

    /// All that Ray knows of each.
    pub fn jobs(&self) -> Vec<Value> {
        serde_json::from_str(&self.request(Method::GET, "", None).unwrap()).unwrap()
    }

    pub fn stop(&self, id: &str) {
        self.request(Method::POST, &format!("{id}/stop"), None).unwrap();
    }

    /// Waits for the job's end, and then does to it what a restart of the head does to all.
    pub fn forget(&self, id: &str) {
        // If it is deleted while Ray still watches it, it comes back as failed.
        let events = self.site.path("ray/session_latest/logs/events/event_JOBS.log");
        self.site.await_that("Ray has done with a job", || {
            fs::read_to_string(&events)
                .is_ok_and(|all| all.contains(&format!("Completed a ray job {id} ")))
        });
        self.request(Method::DELETE, id, None).unwrap();
    }

    pub fn await_end(&self, id: &str) {
        let has_ended = |job: &Value| job["submission_id"] == id && !job["end_time"].is_null();
        self.site.await_that("a job ends", || self.jobs().iter().any(has_ended));
    }

    pub fn await_forgotten(&self, id: &str) {
        let is_forgotten = || self.jobs().iter().all(|job| job["submission_id"] != id);
        self.site.await_that("Ray forgets a job", is_forgotten);
    }

    fn request(&self, method: Method, path: &str, body: Option<Value>) -> reqwest::Result<String> {
        let token = fs::read_to_string(self.token_file()).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([]).build()?;
        let request = client
            .request(method, format!("{}/api/jobs/{path}", self.url))
            .timeout(crate::PATIENCE)
            .bearer_auth(token.trim())
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        // On a thread of its own, since the caller may be in a runtime.
        let exchange = thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime
                .unwrap()
                .block_on(async { request.send().await?.error_for_status()?.text().await })
        });
        exchange.join().unwrap()
    }

    fn command(&self) -> Command {
        let mut command = self.site.command(python_tool("ray").expect("Ray, from .ci/real"));
        command.envs([
            // Or it probes a public address to learn its own.
            ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
            // It posts one report even when they are off.
            ("RAY_USAGE_STATS_ENABLED", "0"),
            ("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:1/"),
            // Or it starts an idle Python for each CPU.
            ("RAY_enable_worker_prestart", "0"),
            ("RAY_prestart_worker_first_driver", "0"),
        ]);
        command
    }
}
