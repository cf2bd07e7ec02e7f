//! Git over HTTP, served by `git http-backend`.

use std::io::{Seek, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;

use super::{
    message::{Answer, Request},
    state::State,
};
use crate::forge::git;

pub fn serve(
    state: &Mutex<State>,
    request: &Request,
    owner: &str,
    folder: &str,
) -> Result<Answer, Answer> {
    let name = folder.strip_suffix(".git").ok_or_else(Answer::not_found)?;
    let writes = request.uri.to_string().ends_with("git-receive-pack");
    let (user, repository) = {
        let state = state.lock();
        let challenge =
            |refusal: Answer| refusal.with("www-authenticate", "Basic realm=\"GitHub\"");
        let user = state.owner_of(&password(request).unwrap_or_default()).map_err(challenge)?;
        let index = state.find(&user, owner, name, writes)?;
        (user, state.repositories[index].path.clone())
    };

    let mut input = tempfile::tempfile().unwrap();
    input.write_all(&request.body).unwrap();
    input.rewind().unwrap();
    let output = git::command(&repository)
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", &repository)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("GIT_PROTOCOL", request.header("git-protocol"))
        .env("PATH_INFO", &request.uri.path()[format!("/{owner}/{folder}").len()..])
        .env("QUERY_STRING", request.uri.query().unwrap_or_default())
        .env("REQUEST_METHOD", request.method.as_str())
        .env("REMOTE_USER", user)
        .env("CONTENT_TYPE", request.header("content-type"))
        .env("HTTP_CONTENT_ENCODING", request.header("content-encoding"))
        .stdin(input)
        .output();
    output.ok().and_then(|output| from_cgi(&output.stdout)).ok_or_else(|| Answer::new(500, ""))
}

fn password(request: &Request) -> Option<String> {
    let encoded = request.header("authorization").strip_prefix("Basic ")?;
    let pair = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    Some(pair.split_once(':')?.1.into())
}

fn from_cgi(output: &[u8]) -> Option<Answer> {
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n")?;
    let mut answer = Answer::new(200, &output[end + 4..]);
    for line in str::from_utf8(&output[..end]).ok()?.lines() {
        match line.split_once(": ")? {
            ("Status", status) => answer.status = status[..3].parse().ok()?,
            (name, value) => answer = answer.with(name, value),
        }
    }
    Some(answer)
}
