//! Ray's Jobs API.

use std::{collections::HashMap, error::Error, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use reqwest::{Client, Method, StatusCode, Url, header::CONTENT_TYPE};
use sar_actors::{
    experiment::backend::{Job, Plan, Work},
    session::Seat,
};
use sar_protocols::{Code, Fault, text::clip};
use sar_runtime::blocking;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Cluster, Setback, Sighting, Stage, report::Report, shared_files::replace, wrapper};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
/// Ray watches a job for a few seconds after its end, and lists it anew as failed if it is gone.
const DELETE_AFTER: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_CAUSE_CHARS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct RayOptions {
    /// Of its dashboard.
    pub url: String,
    pub token_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Ray {
    endpoint: Result<(Client, Url), String>,
    token_file: Option<PathBuf>,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

#[derive(Deserialize)]
struct Listed {
    submission_id: Option<String>,
    status: String,
    driver_exit_code: Option<i32>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Logs {
    logs: String,
}

impl Ray {
    pub fn new(options: RayOptions) -> Self {
        Self { endpoint: endpoint(&options.url), token_file: options.token_file }
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<Reply, String> {
        let (client, mut url) = self.endpoint.clone()?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "jobs"]).extend(path);
        }
        let mut request = client.request(method, url);
        // Read each time, so that it can be replaced while jobs run.
        if let Some(file) = &self.token_file {
            let token = tokio::fs::read_to_string(file).await.map_err(|error| {
                format!("cannot read {}: {error}. Check SAR_RAY_TOKEN_FILE.", file.display())
            })?;
            request = request.bearer_auth(token.trim());
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let mut response = request.send().await.map_err(unreachable)?;
        let mut reply = Reply { status: response.status(), body: Vec::new() };
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            reply.body.extend_from_slice(&chunk);
            if reply.body.len() > MAX_REPLY_BYTES {
                return Err(format!("Ray's answer is larger than {} MiB", MAX_REPLY_BYTES >> 20));
            }
        }
        Ok(reply)
    }

    async fn reports(&self) -> Result<HashMap<String, Report>, String> {
        let listed: Vec<Listed> = self.send(Method::GET, &[""], None).await?.parse()?;
        Ok(listed.into_iter().filter_map(Listed::into_report).collect())
    }
}

#[async_trait]
impl Cluster for Ray {
    async fn admit(&self, _seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
        if let Err(problem) = &self.endpoint {
            return Err(Fault::new(Code::Unsupported, problem, "Tell the operator."));
        }
        let refuse = |what| Err(Fault::invalid(format!("Ray takes no `{what}`"), "Leave it out."));
        let options = [
            ("partition", &plan.resources.partition),
            ("project", &plan.resources.project),
            ("image", &plan.resources.image),
            ("completion_file", &plan.completion_file),
        ];
        if let Some((what, _)) = options.into_iter().find(|(_, value)| value.is_some()) {
            return refuse(what);
        }
        match &plan.work {
            Work::Command(command) => wrapper::admit(command),
            Work::Native(_) => refuse("args"),
            Work::Existing { kind: Some(_), .. } => refuse("kind"),
            Work::Existing { workspace: Some(_), .. } => refuse("workspace"),
            // In a URL these would name something else.
            Work::Existing { name, .. } if matches!(&**name, "" | "." | "..") => {
                Err(Fault::invalid(
                    format!("`{name}` is no submission id"),
                    "Give the one that `ray job list` shows.",
                ))
            }
            Work::Existing { .. } => Ok(()),
        }
    }

    async fn submit(&self, job: &Job) -> Result<(), Setback> {
        let Work::Command(command) = &job.plan.work else {
            return Err(Setback::Refused("Ray runs only commands".into()));
        };
        let resources = &job.plan.resources;
        let submission = json!({
            "submission_id": job.name,
            "entrypoint": wrapper::install(job, command).await?,
            "entrypoint_num_cpus": resources.cpus.unwrap_or(1),
            "entrypoint_num_gpus": resources.gpus,
            "entrypoint_memory": resources.memory_gb.map(|size| u64::from(size) << 30),
            "metadata": {"sar_experiment_id": job.id},
        });
        let reply =
            self.send(Method::POST, &[""], Some(submission)).await.map_err(Setback::Outage)?;
        match reply.status {
            StatusCode::OK => Ok(()),
            // No other job has its name, so an earlier try has taken effect.
            _ if String::from_utf8_lossy(&reply.body).contains("already exists") => Ok(()),
            StatusCode::BAD_REQUEST => Err(Setback::Refused(reply.complaint())),
            _ => Err(Setback::Outage(reply.complaint())),
        }
    }

    async fn observe(&self, jobs: &[Arc<Job>]) -> Result<Vec<Sighting>, String> {
        let asked = jobs.to_vec();
        let begun: Vec<_> =
            blocking(move || asked.iter().map(|job| wrapper::has_begun(job)).collect()).await;
        let (reports, jobs) = (self.reports().await, jobs.to_vec());
        Ok(blocking(move || {
            let sightings = jobs.iter().zip(begun).map(|(job, had_begun)| {
                let report = reports.as_ref().map(|all| all.get(submission_id(job)).cloned());
                sight(job, had_begun, report.map_err(Clone::clone))
            });
            sightings.collect()
        })
        .await)
    }

    async fn cancel(&self, job: &Job) -> Result<(), String> {
        // Ray does not stop a job that waits for resources until it has got them.
        wrapper::forbid(job).await?;
        let reply = self.send(Method::POST, &[submission_id(job), "stop"], None).await?;
        match reply.status {
            StatusCode::OK | StatusCode::NOT_FOUND => Ok(()),
            _ => Err(reply.complaint()),
        }
    }

    async fn fetch_log(&self, job: &Job) -> Result<(), String> {
        if wrapper::is_wrapped(job) {
            return Ok(());
        }
        let reply = self.send(Method::GET, &[submission_id(job), "logs"], None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(());
        }
        replace(job.log(), reply.parse::<Logs>()?.logs).await
    }

    async fn forget(&self, job: &Job) {
        if wrapper::is_wrapped(job) {
            // A submission in doubt may still arrive.
            let _ = wrapper::forbid(job).await;
            // Ray would keep it for ever, in the list that each poll reads.
            let (ray, name) = (self.clone(), job.name.clone());
            tokio::spawn(async move {
                tokio::time::sleep(DELETE_AFTER).await;
                ray.send(Method::DELETE, &[&name], None).await
            });
        }
    }
}

fn sight(job: &Job, had_begun: bool, report: Result<Option<Report>, String>) -> Sighting {
    let seen = |stage| Sighting::Seen { native_id: submission_id(job).into(), stage };
    match report {
        // Only Ray, a moment after the script, knows whether a signal came from somebody's stop.
        Ok(Some(Report::Running)) => seen(Stage::Running),
        report if wrapper::is_wrapped(job) => wrapper::sight(job, had_begun, report),
        Ok(Some(report)) => seen(report.stage()),
        Ok(None) => Sighting::Absent,
        Err(outage) => Sighting::Unknown(outage),
    }
}

fn submission_id(job: &Job) -> &str {
    match &job.plan.work {
        Work::Existing { name, .. } => name,
        _ => &job.name,
    }
}

fn endpoint(url: &str) -> Result<(Client, Url), String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("SAR_RAY_URL is not the http or https address of Ray's dashboard")?;
    // A proxy or a redirect would take the token elsewhere.
    let builder = Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_PATIENCE)
        .timeout(REQUEST_PATIENCE);
    let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    let cure = "Install the system's CA certificates, or set SSL_CERT_FILE.";
    let client = builder.build().map_err(|error| format!("cannot set up TLS: {error}. {cure}"))?;
    Ok((client, url))
}

fn unreachable(error: reqwest::Error) -> String {
    let error = error.without_url();
    let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
    format!("cannot reach Ray: {}. Check its head and SAR_RAY_URL.", cause.unwrap_or(&error))
}

impl Reply {
    fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        if !self.status.is_success() {
            return Err(self.complaint());
        }
        serde_json::from_slice(&self.body)
            .map_err(|error| format!("the answer is not Ray's: {error}. Check SAR_RAY_URL."))
    }

    fn complaint(&self) -> String {
        if matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return format!("Ray answered {}. Put its token in SAR_RAY_TOKEN_FILE.", self.status);
        }
        // Its errors are tracebacks, which end with the cause.
        let text = String::from_utf8_lossy(&self.body);
        let cause = text.trim().lines().last().unwrap_or_default();
        format!("Ray answered {}: {}", self.status, clip(cause, MAX_CAUSE_CHARS))
    }
}

impl Listed {
    fn into_report(self) -> Option<(String, Report)> {
        let report = match &*self.status {
            "RUNNING" => Report::Running,
            "SUCCEEDED" => Report::Succeeded,
            "STOPPED" => Report::Stopped,
            "FAILED" => Report::Failed {
                status: self.driver_exit_code,
                cause: clip(self.message.unwrap_or_default().trim(), MAX_CAUSE_CHARS).into(),
            },
            _ => Report::Queued,
        };
        Some((self.submission_id?, report))
    }
}
