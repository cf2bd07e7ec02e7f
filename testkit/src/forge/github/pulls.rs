//! Pull requests, with real merges.

use serde_json::{Value, json};
use url::Url;

use super::{
    message::{Answer, Request},
    rest,
    state::{PullRequest, Repository, State},
};
use crate::forge::git::{git, try_git};

/// Whatever is asked for, so that a few pull requests need several pages.
const PAGE_SIZE: usize = 2;

pub fn serve(
    state: &mut State,
    index: usize,
    request: &Request,
    path: &[&str],
) -> Result<Answer, Answer> {
    let mut pulls = Pulls { site: &state.url, repository: &mut state.repositories[index] };
    match (request.method.as_str(), path) {
        ("GET", []) => Ok(pulls.list(request)),
        ("POST", []) => pulls.create(&request.json()?),
        ("GET", [number]) => Ok(pulls.show(pulls.index(number)?, state.is_mergeability_stalled)),
        ("PATCH", [number]) => pulls.edit(pulls.index(number)?, &request.json()?),
        ("PUT", [number, "merge"]) => {
            pulls.merge(pulls.index(number)?, &request.json()?, &mut state.merge_rejection)
        }
        _ => Err(Answer::not_found()),
    }
}

struct Pulls<'a> {
    site: &'a str,
    repository: &'a mut Repository,
}

impl Pulls<'_> {
    fn index(&self, number: &str) -> Result<usize, Answer> {
        let mut pulls = self.repository.pulls.iter();
        pulls.position(|pull| pull.number.to_string() == number).ok_or_else(Answer::not_found)
    }

    fn list(&self, request: &Request) -> Answer {
        let mut query = request.query();
        let is_listed = |pull: &&PullRequest| {
            let has_state = match query.get("state") {
                "all" => true,
                state => pull.is_open != (state == "closed"),
            };
            // Without its owner, GitHub ignores the head.
            let head = query.get("head").split_once(':');
            has_state
                && head.is_none_or(|head| head == (&self.repository.owner, &pull.head))
                && ["", &pull.base].contains(&query.get("base"))
        };
        let listed: Vec<_> = self.repository.pulls.iter().rev().filter(is_listed).collect();
        let page = query.get("page").parse().unwrap_or(1).max(1);
        let shown = listed.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE);
        let answer = Answer::json(200, shown.map(|pull| self.summary(pull)).collect());

        let last = listed.len().div_ceil(PAGE_SIZE);
        let targets = [
            ("prev", page - 1, page > 1),
            ("next", page + 1, page < last),
            ("last", last, page < last),
        ];
        let links = targets.into_iter().filter(|target| target.2).map(|(relation, page, _)| {
            query.0.insert("page".into(), page.to_string());
            let url =
                Url::parse_with_params(&format!("{}{}", self.site, request.uri.path()), &query.0);
            format!("<{}>; rel=\"{relation}\"", url.unwrap())
        });
        match links.collect::<Vec<_>>().join(", ") {
            links if links.is_empty() => answer,
            links => answer.with("link", links),
        }
    }

    fn create(&mut self, wanted: &Value) -> Result<Answer, Answer> {
        let owner = format!("{}:", self.repository.owner);
        let branch = |field: &str| {
            let name = wanted[field].as_str().unwrap_or_default().trim_start_matches(&owner);
            let errors = json!([{"resource": "PullRequest", "field": field, "code": "invalid"}]);
            let invalid =
                Answer::json(422, json!({"message": "Validation Failed", "errors": errors}));
            self.repository.tip(name).map(|tip| (name.to_owned(), tip)).ok_or(invalid)
        };
        let ((head, head_tip), (base, base_tip)) = (branch("head")?, branch("base")?);
        let pulls = &self.repository.pulls;
        if pulls.iter().any(|pull| pull.is_open && pull.head == head && pull.base == base) {
            return Err(Answer::invalid(&format!(
                "A pull request already exists for {owner}{head}."
            )));
        }
        if try_git(&self.repository.path, &["merge-base", "--is-ancestor", &head_tip, &base_tip])
            .is_ok()
        {
            return Err(Answer::invalid(&format!("No commits between {base} and {head}")));
        }
        let number = pulls.len() + 1;
        let pull = PullRequest {
            number,
            head,
            base,
            is_open: true,
            seen_head: head_tip,
            ..Default::default()
        };
        let pull = with_text(pull, wanted)?;
        let answer = Answer::json(201, self.details(&pull));
        self.repository.pulls.push(pull);
        Ok(answer)
    }

    /// As on GitHub, a look starts the work whose result only a later look sees.
    fn show(&mut self, index: usize, is_stalled: bool) -> Answer {
        let mut pull = self.repository.pulls[index].clone();
        let answer = Answer::json(200, self.details(&pull));
        if pull.is_open && !is_stalled {
            pull.seen_head = self.repository.tip(&pull.head).unwrap_or(pull.seen_head);
            pull.checked_base = self.repository.tip(&pull.base);
            self.repository.pulls[index] = pull;
        }
        answer
    }

    fn edit(&mut self, index: usize, wanted: &Value) -> Result<Answer, Answer> {
        let mut pull = with_text(self.repository.pulls[index].clone(), wanted)?;
        if let Some(base) = wanted["base"].as_str() {
            if !pull.is_open {
                return Err(Answer::invalid(
                    "Cannot change the base branch of a closed pull request.",
                ));
            }
            self.repository
                .tip(base)
                .ok_or_else(|| Answer::invalid("Proposed base branch was not found"))?;
            pull.base = base.into();
        }
        if let Some(state) = wanted["state"].as_str() {
            if pull.merges > 0 {
                return Err(Answer::invalid(
                    "state cannot be changed. The pull request is merged.",
                ));
            }
            pull.is_open = state == "open";
        }
        let answer = Answer::json(200, self.details(&pull));
        self.repository.pulls[index] = pull;
        Ok(answer)
    }

    fn merge(
        &mut self,
        index: usize,
        wanted: &Value,
        rejection: &mut Option<String>,
    ) -> Result<Answer, Answer> {
        let (repository, pull) = (&*self.repository, &self.repository.pulls[index]);
        let unmergeable = || Answer::error(405, "Pull Request is not mergeable");
        let tips = repository.tip(&pull.base).zip(repository.tip(&pull.head));
        let (base, head) = tips.filter(|_| pull.is_open).ok_or_else(unmergeable)?;
        if wanted["sha"].as_str().is_some_and(|sha| sha != head) {
            return Err(Answer::error(
                409,
                "Head branch was modified. Review and try the merge again.",
            ));
        }
        if wanted["merge_method"].as_str().is_some_and(|method| method != "merge") {
            return Err(Answer::error(405, "Only merge commits are allowed on this repository."));
        }
        let tree = self.merged_tree(&base, &head).ok_or_else(unmergeable)?;
        if let Some(message) = rejection.take() {
            return Err(Answer::error(405, &message));
        }
        let message =
            format!("Merge pull request #{} from {}\n\n{}", pull.number, pull.head, pull.title);
        let commit = git(
            &repository.path,
            &["commit-tree", &tree, "-p", &base, "-p", &head, "-m", &message],
        );
        try_git(
            &repository.path,
            &["update-ref", &format!("refs/heads/{}", pull.base), &commit, &base],
        )
        .map_err(|_| {
            Answer::error(405, "Base branch was modified. Review and try the merge again.")
        })?;

        let pull = &mut self.repository.pulls[index];
        (pull.is_open, pull.seen_head) = (false, head);
        pull.merges += 1;
        Ok(Answer::json(
            200,
            json!({"sha": commit, "merged": true, "message": "Pull Request successfully merged"}),
        ))
    }

    fn merged_tree(&self, base: &str, head: &str) -> Option<String> {
        try_git(&self.repository.path, &["merge-tree", "--write-tree", base, head]).ok()
    }

    /// A list says neither `merged` nor `mergeable`.
    fn summary(&self, pull: &PullRequest) -> Value {
        let repository = rest::describe(self.site, self.repository);
        json!({
            "number": pull.number,
            "html_url": format!("{}/{}/pull/{}", self.site, self.repository.full_name(), pull.number),
            "state": if pull.is_open { "open" } else { "closed" },
            "title": pull.title,
            "body": pull.body,
            "draft": false,
            "head": {"ref": pull.head, "sha": pull.seen_head, "repo": repository},
            "base": {"ref": pull.base, "sha": self.repository.tip(&pull.base).unwrap_or_default(), "repo": repository},
        })
    }

    fn details(&self, pull: &PullRequest) -> Value {
        let mut details = self.summary(pull);
        let base = pull
            .checked_base
            .as_deref()
            .filter(|base| pull.is_open && details["base"]["sha"] == *base);
        details["mergeable"] =
            base.map(|base| self.merged_tree(base, &pull.seen_head).is_some()).into();
        details["merged"] = (pull.merges > 0).into();
        details
    }
}

fn with_text(mut pull: PullRequest, wanted: &Value) -> Result<PullRequest, Answer> {
    pull.title = wanted["title"].as_str().map_or(pull.title, Into::into);
    pull.body = wanted["body"].as_str().map(Into::into).or(pull.body);
    if pull.title.trim().is_empty() || pull.title.chars().count() > 256 {
        return Err(Answer::invalid("title must have 1 to 256 characters"));
    }
    if pull.body.as_ref().is_some_and(|body| body.chars().count() > 65_536) {
        return Err(Answer::invalid("body is too long (maximum is 65536 characters)"));
    }
    Ok(pull)
}
