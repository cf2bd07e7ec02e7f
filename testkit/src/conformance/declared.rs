//! The checks that need no sample.

use sar_protocols::api::{Descriptor, Finding, Level};
use serde_json::json;

use super::{Kit, Report, Status};
use crate::Lab;

impl Kit {
    pub(super) fn check_declarations(&self, lab: &Lab, report: &mut Report) {
        let findings = lab.funnel.diagnose();
        let those = |is_meant: &dyn Fn(&Finding) -> bool| {
            let told =
                |it: &Finding| format!("{}: {}", it.target.as_deref().unwrap_or("it"), it.message);
            findings.iter().filter(|it| is_meant(it)).map(told).collect::<Vec<_>>()
        };
        report.note("doctor", those(&|it| self.strict || it.level == Level::Error));
        report.note("illegal-combo", those(&|it| it.id == "illegal-effects"));
        if self.strict {
            report.note("description", those(&|it| it.id == "short-description"));
        } else {
            report.0.insert("description", Status::Skipped("only a strict kit checks it"));
        }

        let again = (self.pack)().descriptors();
        let unstable = (self.pack)().descriptors().into_iter().filter_map(|it| {
            let read_back = serde_json::from_str::<Descriptor>(&json!(it).to_string());
            if !again.contains(&it) {
                Some(format!("{}: its descriptor differs each time that it is declared", it.id))
            } else if read_back.ok().as_ref() != Some(&it) {
                Some(format!("{}: its descriptor does not survive JSON", it.id))
            } else {
                None
            }
        });
        report.note("schema-roundtrip", unstable.chain(those(&|it| it.id == "schema")));
    }
}
