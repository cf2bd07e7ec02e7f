//! The REST API's door, its users and its repositories.

use serde_json::{Value, json};

use super::{
    message::{Answer, Request},
    pulls,
    state::{Repository, State},
};
use crate::forge::git;

pub fn serve(state: &mut State, request: &Request, path: &[&str]) -> Result<Answer, Answer> {
    check_headers(request)?;
    let token = request.header("authorization").strip_prefix("Bearer ");
    let user = state.owner_of(token.unwrap_or_default())?;
    match (request.method.as_str(), path) {
        ("GET", ["user"]) => {
            let id = state.users.iter().position(|login| *login == user).unwrap() + 1;
            Ok(Answer::json(200, json!({"id": id, "login": user})))
        }
        ("POST", ["user", "repos"]) => create(state, &user, &request.json()?),
        ("GET", ["repos", owner, name]) => {
            let repository = &state.repositories[state.find(&user, owner, name, false)?];
            Ok(Answer::json(200, describe(&state.url, repository)))
        }
        (method, ["repos", owner, name, "pulls", path @ ..]) => {
            let index = state.find(&user, owner, name, method != "GET")?;
            pulls::serve(state, index, request, path)
        }
        _ => Err(Answer::not_found()),
    }
}

/// Stricter than GitHub, which only recommends the last two.
fn check_headers(request: &Request) -> Result<(), Answer> {
    if request.header("user-agent").is_empty() {
        Err(Answer::error(403, "Please make sure your request has a User-Agent header"))
    } else if request.header("accept") != "application/vnd.github+json" {
        Err(Answer::error(415, "Unsupported 'Accept' header"))
    } else if !["2022-11-28", "2026-03-10"].contains(&request.header("x-github-api-version")) {
        Err(Answer::error(400, "Unsupported 'X-GitHub-Api-Version' header"))
    } else {
        Ok(())
    }
}

fn create(state: &mut State, owner: &str, wanted: &Value) -> Result<Answer, Answer> {
    let name = wanted["name"].as_str().ok_or_else(|| Answer::invalid("name is missing"))?;
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it), "-");
    if state.find(owner, owner, &name, false).is_ok() {
        return Err(Answer::invalid("name already exists on this account"));
    }
    let description = wanted["description"].as_str();
    if description.is_some_and(|text| text.chars().count() > 350 || text.contains(char::is_control))
    {
        return Err(Answer::invalid("description is too long or has control characters"));
    }
    let id = state.repositories.len() + 1;
    let folder = format!("{id}.git");
    git(state.dir.path(), &["init", "--bare", "--initial-branch=main", &folder]);
    let repository = Repository {
        id,
        owner: owner.into(),
        name,
        is_private: wanted["private"] == true,
        description: description.map(Into::into),
        path: state.dir.path().join(folder),
        pulls: Vec::new(),
    };
    let described = describe(&state.url, &repository);
    state.repositories.push(repository);
    Ok(Answer::json(201, described))
}

pub fn describe(site: &str, repository: &Repository) -> Value {
    let full_name = repository.full_name();
    json!({
        "id": repository.id,
        "name": repository.name,
        "full_name": full_name,
        "owner": {"login": repository.owner},
        "private": repository.is_private,
        "description": repository.description,
        "html_url": format!("{site}/{full_name}"),
        "clone_url": format!("{site}/{full_name}.git"),
    })
}
