//! Macros: calls in a row, as one capability. Each step passes the funnel as the macro's caller.

mod define;
mod references;

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Issue,
    api::{
        Invocation,
        documents::{MacroStep, UndoMode},
    },
};
use serde_json::{Value, json};

pub(super) use self::define::{Defined, capabilities};
use self::references::{Resolver, is_true};
use super::{Document, Group, StateEngine, common::commit_staged, groups::Staging};
use crate::funnel::Call;

pub(super) async fn run<E: StateEngine>(
    call: Call,
    defined: Arc<Defined>,
    input: Value,
) -> Result<Value, Fault> {
    let document = Document::<E>::of(call.clone()).await?;
    let outer = call.group().filter(|outer| outer.is_rehearsal || !call.is_dry_run());
    // What was approved is one diff, which only one commit can be held to.
    let is_stepwise = defined.definition.undo != UndoMode::Macro
        && !call.is_dry_run()
        && call.sanction().is_none();
    if call.is_read() || outer.is_some() || is_stepwise {
        return steps(&call, &defined, input, call.group()).await;
    }
    // A dry run within a group goes on from a copy of what that holds.
    let start = call.group().map_or(Ok(Staging::<E>::default()), |outer| outer.staged())?;
    let own = Arc::new(Group::new(start, call.is_dry_run()));
    let committed = async {
        let output = steps(&call, &defined, input, Some(&own)).await?;
        commit_staged(&document, &own, |_| output).await
    };
    committed.await.map_err(|fault| match fault.code {
        // The funnel then runs it again, on the state as it is now.
        Code::InterleavedWrite if call.group().is_none() => {
            Fault { code: Code::Unavailable, ..fault }
        }
        _ => fault,
    })
}

/// A step's key derives from the call's, so a macro that is sent again repeats no step that it has
/// committed.
async fn steps(
    call: &Call,
    defined: &Defined,
    input: Value,
    group: Option<&Arc<Group>>,
) -> Result<Value, Fault> {
    let definition = &defined.definition;
    let mut known = json!({"input": defined.with_defaults(input), "steps": {}});
    let mut resolver = Resolver::default();
    for (index, step) in definition.steps.iter().enumerate() {
        let when = step.when.as_deref().map(|when| resolver.resolve(&when.into(), &known));
        if when.transpose()?.is_none_or(|when| is_true(&when)) {
            let input = resolver.resolve(&step.input, &known)?;
            let invocation =
                Invocation { id: step.capability.clone(), input, ..Invocation::default() };
            let outcome = call.invoke_step(invocation.keyed(&step.id), group.cloned()).await;
            known["steps"][&step.id] =
                outcome.into_result().map_err(|fault| aborted(call, step, fault))?;
        }
        call.report_progress(index + 1, definition.steps.len());
    }
    Ok(match &definition.output {
        Value::Null => known["steps"].take(),
        mapping => resolver.resolve(mapping, &known)?,
    })
}

fn aborted(call: &Call, step: &MacroStep, cause: Fault) -> Fault {
    if cause.is_passing()
        || matches!(cause.code, Code::Aborted | Code::InterleavedWrite | Code::ApprovalStale)
    {
        return cause;
    }
    let place = format!("steps.{}", step.id);
    let within =
        cause.issues.iter().map(|it| Issue::new(format!("{place}.{}", it.path), &it.message));
    let issues = [Issue::new(&place, &cause.message)].into_iter().chain(within).collect();
    let message = format!("{} has stopped at its step `{}`", call.capability_id(), step.id);
    Fault { code: Code::MacroAborted, message, issues, ..cause }
}
