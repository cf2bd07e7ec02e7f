//! The checks that call the pack and watch its documents.

use std::collections::BTreeMap;

use sar_protocols::{
    Code, Fault, Shape,
    api::{
        Descriptor, Entry, ExternalEffect, Invocation, Nothing, Outcome, StateEffect,
        documents::Stats,
    },
    text::join,
};
use sar_runtime::{funnel::Caller, random_hex};
use serde_json::Value;

use super::{Kit, Report, Samples, common};
use crate::{Lab, lab::told};

pub const DOCUMENT: &str = "subject";
const SOURCE: &str = "source";
const GENERATED_RUNS: u64 = 8;
const CALLS_PER_RUN: usize = 6;

pub struct Trials<'a> {
    kit: &'a Kit,
    lab: &'a Lab,
    report: &'a mut Report,
    /// By capability: nothing once a sample has succeeded, or else why the last one has failed.
    refusals: BTreeMap<String, Option<String>>,
}

#[derive(PartialEq)]
struct State {
    entities: Vec<Value>,
    stats: Stats,
    source: Option<Stats>,
}

impl<'a> Trials<'a> {
    pub async fn run(kit: &'a Kit, lab: &'a Lab, report: &'a mut Report) -> Result<(), Fault> {
        kit.set_up(lab).await?;
        let mut catalog =
            lab.funnel.catalog_of(&Caller::operator(Entry::Program).grant, DOCUMENT)?;
        catalog.retain(|it| it.on_document);
        let about = |id: &str| {
            catalog.iter().find(|it| it.id == id).ok_or_else(|| {
                Fault::invalid(format!("a sample calls {id}, which the pack lacks"), "Correct it.")
            })
        };
        let samples = &kit.samples.samples;
        let writes: Vec<_> =
            samples.iter().filter(|it| about(&it.id).is_ok_and(|it| it.undoable)).collect();
        let mut trials = Self { kit, lab, report, refusals: BTreeMap::new() };
        for sample in samples {
            kit.set_up(lab).await?;
            trials.try_out(about(&sample.id)?, sample).await?;
        }
        for id in common::IDS.into_iter().filter(|id| !writes.is_empty() || *id != "document.apply")
        {
            kit.set_up(lab).await?;
            trials
                .try_out(about(id)?, &common::sample(lab, id, writes.first().copied()).await)
                .await?;
        }
        for seed in (0..GENERATED_RUNS).filter(|_| !writes.is_empty()) {
            trials.wander(seed, &writes).await?;
        }
        trials.cut_off_the_outside(&catalog).await?;

        let unproven = catalog.iter().filter_map(|it| match trials.refusals.get(&it.id) {
            Some(refusal) => Some(format!("{}: no sample succeeds: {}", it.id, refusal.as_ref()?)),
            None if kit.strict && !common::IDS.contains(&&*it.id) => {
                Some(format!("{}: it has no sample", it.id))
            }
            None => None,
        });
        trials.report.note("output-contract", unproven);
        Ok(())
    }

    async fn try_out(&mut self, about: &Descriptor, sample: &Invocation) -> Result<(), Fault> {
        let problem =
            |is_there: bool, text: &str| is_there.then(|| format!("{}: {text}", about.id));
        let untouched = self.state().await?;
        self.call(sample.clone().dry()).await;
        let before = self.state().await?;
        self.report
            .note("dryrun-purity", problem(before != untouched, "its dry run changes a document"));

        let outcome = self.call(sample.clone()).await;
        let after = self.state().await?;
        // Notes, such as the viewport, are no state in this sense, but they do raise `seq`.
        let has_changed =
            after.entities != before.entities || after.stats.undo_depth != before.stats.undo_depth;
        let lies = has_changed && about.effects.state == StateEffect::None;
        self.report.note(
            "effects-honesty",
            problem(lies, "it changes the document, yet its state effect is none"),
        );
        self.note_reach(about, &outcome);
        match outcome.into_result::<Value>() {
            Ok(mut output) => {
                let issues = Shape::from_schema(about.output_json_schema.clone())
                    .map(|it| it.check(&mut output));
                let issues = issues.unwrap_or_default();
                let text = format!("its output does not fit its schema: {}", join(&issues));
                self.report.note("output-contract", problem(!issues.is_empty(), &text));
                self.refusals.insert(about.id.clone(), None);
            }
            Err(fault) => drop(self.refusals.entry(about.id.clone()).or_insert(Some(told(&fault)))),
        }
        if about.undoable {
            self.there_and_back(&about.id, &[before, after]).await?;
        }
        Ok(())
    }

    /// The sample writes in an order of chance, half of them with other numbers. Some are refused.
    async fn wander(&mut self, seed: u64, writes: &[&Invocation]) -> Result<(), Fault> {
        let mut chance = fastrand::Rng::with_seed(seed);
        self.kit.set_up(self.lab).await?;
        let (mut states, mut made) = (vec![self.state().await?], Vec::new());
        for _ in 0..CALLS_PER_RUN {
            let mut call = writes[chance.usize(..writes.len())].clone();
            if chance.bool() {
                vary(&mut call.input, &mut chance);
            }
            made.push(format!("{} {}", call.id, call.input));
            self.call(call).await;
            states.push(self.state().await?);
        }
        self.there_and_back(&join(made), &states).await
    }

    /// Undoes to the first of `states` and redoes to the last, and expects to meet each on the way.
    async fn there_and_back(&mut self, calls: &str, states: &[State]) -> Result<(), Fault> {
        let back =
            states.iter().rev().skip(1).map(|it| ("history.undo", "undo does not restore", it));
        let forth = states.iter().skip(1).map(|it| ("history.redo", "redo does not repeat", it));
        let mut depth = states.last().map_or(0, |it| it.stats.undo_depth);
        for (step, failure, expected) in back.chain(forth) {
            for _ in 0..depth.abs_diff(expected.stats.undo_depth) {
                self.call(Invocation::new(step, Nothing {})).await;
            }
            depth = expected.stats.undo_depth;
            if self.lab.entities(DOCUMENT).await? != expected.entities {
                self.report.note("reversibility", [format!("{calls}: {failure} the state")]);
                return Ok(());
            }
        }
        self.report.note("reversibility", None);
        Ok(())
    }

    /// What claims to stay inside must do without the services that reach out.
    async fn cut_off_the_outside(&mut self, catalog: &[Descriptor]) -> Result<(), Fault> {
        let inside: Vec<_> =
            catalog.iter().filter(|it| it.effects.external == ExternalEffect::None).collect();
        for about in &inside {
            let required = about.requires.iter().filter(|it| self.kit.is_outside(it));
            let told =
                |it| format!("{}: it requires {it}, yet its external effect is none", about.id);
            self.report.note("effects-honesty", required.map(told));
        }
        if !self.kit.services.keys().any(|it| self.kit.is_outside(it)) {
            return Ok(());
        }
        let lab = self.kit.lab(false).await?;
        for sample in &self.kit.samples.samples {
            if let Some(about) = inside.iter().find(|it| it.id == sample.id) {
                // As much of the setup as works here is enough to get to the service.
                let _ = self.kit.set_up(&lab).await;
                self.note_reach(about, &lab.invoke(sample.clone().on(DOCUMENT)).await);
            }
        }
        Ok(())
    }

    fn note_reach(&mut self, about: &Descriptor, outcome: &Outcome) {
        let reached = outcome.error.iter().filter(|fault| {
            let named = fault.message.split('`').nth(1).unwrap_or_default();
            fault.code == Code::ServiceMissing
                && self.kit.is_outside(named)
                && about.effects.external == ExternalEffect::None
        });
        let told = |fault| format!("{fault}, yet its external effect is none");
        self.report.note("effects-honesty", reached.map(told));
    }

    async fn call(&self, invocation: Invocation) -> Outcome {
        self.lab.invoke(invocation.on(DOCUMENT)).await
    }

    async fn state(&self) -> Result<State, Fault> {
        let (entities, stats) =
            (self.lab.entities(DOCUMENT).await?, self.lab.stats(DOCUMENT).await?);
        Ok(State { entities, stats, source: self.lab.stats(SOURCE).await.ok() })
    }
}

impl Kit {
    async fn set_up(&self, lab: &Lab) -> Result<(), Fault> {
        let Samples { options, source_setup, setup, .. } = &self.samples;
        let pack = (lab.funnel.packs().next().expect("the kit has put it there").name(), options);
        if !source_setup.is_empty() {
            lab.create(SOURCE, pack, source_setup, &random_hex()).await?;
        }
        lab.create(DOCUMENT, pack, setup, &random_hex()).await
    }
}

fn vary(value: &mut Value, chance: &mut fastrand::Rng) {
    match value {
        Value::Number(number) => {
            *value = match (number.as_i64(), number.as_f64()) {
                (Some(whole), _) => whole.saturating_add(chance.i64(0..=2)).into(),
                (_, real) => real.map(|it| it * (1.0 + (chance.f64() - 0.5) / 100.0)).into(),
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| vary(it, chance)),
        Value::Object(fields) => fields.values_mut().for_each(|it| vary(it, chance)),
        _ => {}
    }
}
