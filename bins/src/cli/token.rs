//! `sarctl token`.

use std::time::Duration;

use clap::Subcommand;
use sar_protocols::{
    Fault,
    api::{
        Nothing,
        governance::{Access, CreateToken, Named, NewToken, TokenInfo, Tokens},
    },
    text::join,
};

use super::{
    Context, daemon,
    document::{GuardrailArguments, guards},
    output::{Exit, table},
};

#[derive(Subcommand)]
pub enum TokenAction {
    /// Prints a new token, for SAR_TOKEN or a bearer header
    Create {
        name: String,
        /// A capability, or a pattern such as 'run.*'; may be repeated [default: all of its documents']
        #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
        allow: Vec<String>,
        /// A document or a resource, or '*'; may be repeated
        #[arg(long = "document", short, value_name = "NAME", value_delimiter = ',')]
        documents: Vec<String>,
        /// Allows only reads
        #[arg(long)]
        read_only: bool,
        /// Has each of its writes wait for `sarctl approve`
        #[arg(long)]
        approval: bool,
        #[command(flatten)]
        guardrails: GuardrailArguments,
        /// Such as 12h or 30d [default: never]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
    },
    /// Lists the tokens and what each may do
    List,
    /// Ends a token at once
    Revoke { name: String },
}

pub async fn execute(context: &Context, action: TokenAction) -> Result<Exit, Fault> {
    Ok(match action {
        TokenAction::Create {
            name,
            allow,
            documents,
            read_only,
            approval,
            guardrails,
            expires,
        } => {
            let access = Access {
                allow,
                documents,
                read_only,
                approval,
                guardrails: guardrails.over(Default::default()),
            };
            let wanted =
                CreateToken { name, access, expires_in_seconds: expires.map(|it| it.as_secs()) };
            let made: NewToken =
                daemon::ensure(context).await?.call("token.create", wanted).await?;
            context.output.show(&made, |it| it.token.clone())
        }
        TokenAction::List => {
            let Tokens { tokens } = context.client()?.call("token.list", Nothing {}).await?;
            let head = ["TOKEN", "ALLOWS", "DOCUMENTS", "GUARDS", "EXPIRES"].map(String::from);
            context.output.show(&tokens, |all| table([head].into_iter().chain(all.iter().map(row))))
        }
        TokenAction::Revoke { name } => {
            let info: TokenInfo =
                daemon::ensure(context).await?.call("token.revoke", Named { name }).await?;
            context.output.show(&info, |it| format!("Revoked {}.", it.name))
        }
    })
}

fn row(TokenInfo { name, access, expires_at, .. }: &TokenInfo) -> [String; 5] {
    let allowed = if access.allow.is_empty() { "all".into() } else { join(&access.allow) };
    [
        name.clone(),
        if access.read_only { format!("{allowed} (reads only)") } else { allowed },
        join(&access.documents),
        guards(access.approval, &access.guardrails),
        expires_at.map_or("never".into(), |at| at.to_string()),
    ]
}
