//! A Project's monitors. After each commit they are matched with the experiments that have not ended.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sar_runtime::supervisor::{ActorId, Address, Child};

use super::{
    Entry, ExperimentId,
    monitor::{Monitor, MonitorMessage, Orders, job_of},
};
use crate::{
    project::{ProjectMessage, Run},
    services::Services,
};

pub struct Watch {
    services: Arc<Services>,
    project: Address<ProjectMessage>,
    posts: BTreeMap<ExperimentId, Post>,
}

#[derive(Default)]
struct Post {
    monitor: Child<MonitorMessage>,
    told: Option<Orders>,
}

impl Watch {
    /// Jobs that are running count before any that waits can start.
    pub fn new(services: Arc<Services>, project: Address<ProjectMessage>, run: &Run) -> Self {
        for (id, entry) in run.experiments.unfinished().filter(|(_, it)| it.granted_gpus.is_some())
        {
            if let Ok((_, backend)) = services.ports.backend(Some(&entry.view.backend)) {
                backend.reserve(&job_of(&services, &run.spec, *id, entry));
            }
        }
        Self { services, project, posts: BTreeMap::new() }
    }

    pub async fn direct(&mut self, run: &Run) {
        self.posts.retain(|id, post| match run.experiments.live.get(id) {
            // One that has reported the end stops by itself.
            Some(entry) => !entry.view.state.is_final(),
            None => {
                post.monitor.address().inspect(|monitor| monitor.stop());
                false
            }
        });
        for (&id, entry) in run.experiments.unfinished() {
            let (post, orders) = (self.posts.entry(id).or_default(), orders(entry));
            if post.monitor.is_unstarted() {
                let (services, job) =
                    (self.services.clone(), job_of(&self.services, &run.spec, id, entry));
                let arguments =
                    (services, self.project.clone(), id, entry.view.backend.clone(), job, orders);
                let restart = ProjectMessage::RestartMonitor(id);
                post.monitor.start::<Monitor, _>(&self.project, arguments, restart).await;
            }
            if let Some(monitor) = post.monitor.address().filter(|_| post.told != Some(orders)) {
                monitor.tell(MonitorMessage::Obey(orders));
                post.told = Some(orders);
            }
        }
    }

    pub fn exited(&mut self, actor: ActorId, cause: &str) {
        if let Some((id, post)) = self.posts.iter_mut().find(|(_, post)| post.monitor.is(actor)) {
            post.told = None;
            post.monitor.failed(cause.into(), &self.project, ProjectMessage::RestartMonitor(*id));
        }
    }

    pub fn end_backoff(&mut self, id: ExperimentId) {
        self.posts.entry(id).and_modify(|post| post.monitor.end_backoff());
    }

    pub fn forgive(&mut self) {
        self.posts.values_mut().for_each(|post| post.monitor.forgive());
    }

    pub fn failure(&self) -> Option<String> {
        let mut posts = self.posts.iter();
        posts.find_map(|(id, post)| {
            Some(format!("{id} cannot be followed: {}", post.monitor.given_up()?))
        })
    }
}

fn orders(Entry { view, is_cancel_wanted, had_company, .. }: &Entry) -> Orders {
    let limit = view.resources.timeout_seconds.map(Duration::from_secs);
    Orders {
        should_cancel: *is_cancel_wanted,
        deadline: view.started_at.zip(limit).map(|(start, limit)| start + limit),
        alone_since: (!had_company).then_some(view.submitted_at),
    }
}
