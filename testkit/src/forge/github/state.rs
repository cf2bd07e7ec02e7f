//! What the stand-in remembers.

use std::{collections::HashMap, path::PathBuf};

use tempfile::TempDir;

use super::{message::Answer, oauth::OAuth};
use crate::forge::git::try_git;

pub struct State {
    pub url: String,
    pub dir: TempDir,
    /// A user's id is their place here, from 1.
    pub users: Vec<String>,
    pub tokens: HashMap<String, Token>,
    pub repositories: Vec<Repository>,
    pub oauth: OAuth,
    pub is_mergeability_stalled: bool,
    pub merge_rejection: Option<String>,
}

pub struct Token {
    pub login: String,
    pub is_forbidden: bool,
}

#[derive(Clone, Debug)]
pub struct Repository {
    pub id: usize,
    pub owner: String,
    pub name: String,
    pub is_private: bool,
    pub description: Option<String>,
    /// The bare repository.
    pub path: PathBuf,
    pub pulls: Vec<PullRequest>,
}

#[derive(Clone, Debug, Default)]
pub struct PullRequest {
    pub number: usize,
    pub title: String,
    pub body: Option<String>,
    pub head: String,
    pub base: String,
    pub is_open: bool,
    /// The merge commits made for it.
    pub merges: usize,
    /// The head commit as the API shows it, which lags behind a push.
    pub(super) seen_head: String,
    /// The base commit for which `mergeable` has been computed.
    pub(super) checked_base: Option<String>,
}

impl State {
    pub fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            dir: TempDir::new().unwrap(),
            users: Vec::new(),
            tokens: HashMap::new(),
            repositories: Vec::new(),
            oauth: OAuth::default(),
            is_mergeability_stalled: false,
            merge_rejection: None,
        }
    }

    pub fn add_token(&mut self, login: &str) -> String {
        if !self.users.iter().any(|user| user == login) {
            self.users.push(login.into());
        }
        let token = secret("ghp");
        self.tokens.insert(token.clone(), Token { login: login.into(), is_forbidden: false });
        token
    }

    pub fn owner_of(&self, token: &str) -> Result<String, Answer> {
        match self.tokens.get(token) {
            None => Err(Answer::error(401, "Bad credentials")),
            Some(Token { is_forbidden: true, .. }) => {
                Err(Answer::error(403, "Resource protected by organization SAML enforcement."))
            }
            Some(Token { login, .. }) => Ok(login.clone()),
        }
    }

    /// Its index. Another user's is hidden if it is private, and read-only if not.
    pub fn find(&self, user: &str, owner: &str, name: &str, writes: bool) -> Result<usize, Answer> {
        let is_it = |it: &Repository| it.owner == owner && it.name.eq_ignore_ascii_case(name);
        let index = self.repositories.iter().position(is_it).ok_or_else(Answer::not_found)?;
        match user == owner {
            false if self.repositories[index].is_private => Err(Answer::not_found()),
            false if writes => Err(Answer::error(403, "Must have push access to the repository.")),
            _ => Ok(index),
        }
    }
}

impl Repository {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        try_git(&self.path, &["show-ref", "--verify", "--hash", &format!("refs/heads/{branch}")])
            .ok()
    }
}

pub fn secret(prefix: &str) -> String {
    format!("{prefix}_{:032x}", fastrand::u128(..))
}
