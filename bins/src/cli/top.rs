//! `sarctl top`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use console::{Term, truncate_str};
use sar_client::Patience;
use sar_protocols::{
    Fault, OrFault, Timestamp,
    api::{Nothing, SlotUse, Top},
};

use super::{
    Context,
    output::{Exit, one_line, printable, roughly, table},
};

const REFRESH: Duration = Duration::from_secs(1);

pub async fn execute(context: &Context, once: bool) -> Result<Exit, Fault> {
    let client = context.client()?;
    let top: Top = client.call("run.top", Nothing {}).await?;
    if once || context.output.is_json || !io::stdout().is_terminal() {
        return Ok(context.output.show(&top, render));
    }
    let (client, terminal) = (client.with_patience(Patience::None), Term::buffered_stdout());
    let mut frame = render(&top);
    // The terminal's modes stay as they are, so Ctrl-C needs no handling.
    loop {
        draw(&terminal, &frame).or_fault("write to the terminal")?;
        tokio::time::sleep(REFRESH).await;
        let top = client.call("run.top", Nothing {}).await;
        frame = top.as_ref().map_or_else(|fault| format!("Waiting, because {fault}."), render);
    }
}

fn draw(terminal: &Term, frame: &str) -> io::Result<()> {
    let (rows, columns) = terminal.size();
    terminal.clear_screen()?;
    for line in printable(frame).lines().take(usize::from(rows).saturating_sub(1)) {
        terminal.write_line(&truncate_str(line, columns.into(), "…"))?;
    }
    terminal.flush()
}

fn render(Top { worker_slots, main_slots, turns }: &Top) -> String {
    let slots =
        |it: &SlotUse| format!("{} of {} ({} queued)", it.holders.len(), it.limit, it.queued);
    let heading = ["RUN", "AGENT", "STATE", "TURN", "ATTEMPT", "FOR", "TOKENS", "ACTIVITY"];
    let rows = turns.iter().map(|it| {
        [
            it.run.to_string(),
            it.agent.to_string(),
            it.state.to_string(),
            it.turn.map_or("-".into(), |turn| turn.to_string()),
            (it.attempts + u32::from(it.turn.is_none())).to_string(),
            roughly(Timestamp::now().since(it.since)),
            it.usage.tokens().to_string(),
            one_line(&it.activity, 160),
        ]
    });
    let rows = table([heading.map(String::from)].into_iter().chain(rows));
    format!("Worker slots: {}   Main slots: {}\n\n{rows}", slots(worker_slots), slots(main_slots))
}
