use std::collections::BTreeMap;

use serde_json::Value;

use super::{Canvas, DecisionBy, Gate, GroupCanvas, Point};
use crate::{Name, workflow::Template};

words!(EdgeKind { Strong, Weak });
words!(RenamePolicy { Editable, Locked });
words!(NodeKind { Agent, Collaboration, Gate });

pub type Routes = BTreeMap<Name, Vec<Route>>;

object! {
    Orchestration requires ["input", "termination"] {
        /// 2 by default; 3 for scoped groups.
        #[schemars(range(min = 2, max = 3))]
        pub schema_version: Option<u32>,
        /// The roster, such as [{"name": "tune"}]. `main` is added if absent.
        pub agents: Option<Vec<RosterEntry>>,
        #[schemars(length(max = 25))]
        pub collaborations: Option<Vec<Collaboration>>,
        pub scoped_workflow: Option<ScopedWorkflow>,
        /// Where a run starts: {"source": "input", "target": NODE}.
        pub input: Entrance,
        /// The edges that leave each node.
        pub routes: Routes,
        #[schemars(length(max = 50))]
        pub loops: Vec<LoopEntry>,
        /// By node, guidance for whoever picks among its edges.
        pub decision_plans: BTreeMap<Name, String>,
        /// When a run ends: {"agent", "condition", "decisionBy": "main", "automatic"}.
        pub termination: TerminationEntry,
        /// Lets Main ask the user a question; true by default.
        pub allow_user_intervention: Option<bool>,
        pub allow_main_reconfiguration: bool,
        pub result_format: Option<ResultFormatEntry>,
        /// An editor's library of Agents; a run ignores it.
        pub agent_templates: Vec<RosterEntry>,
        pub canvas: Option<Canvas>,
        #[schemars(length(max = 100))]
        pub gates: Vec<Gate>,
    }
}

object! {
    /// An Agent, such as {"name": "tune"}.
    RosterEntry requires ["name"] {
        pub name: Name,
        pub template: Template,
        #[schemars(length(max = 180))]
        pub description: String,
    }
}

object! {
    Entrance requires ["source", "target"] {
        /// Always "input".
        #[schemars(extend("const" = "input"))]
        pub source: String,
        pub target: Name,
    }
}

object! {
    /// An edge, such as {"target": "judge", "kind": "strong"}.
    Route requires ["target", "kind"] {
        /// A node, or `finish`.
        pub target: Name,
        /// A `strong` edge is always followed; among `weak` ones somebody picks.
        pub kind: EdgeKind,
    }
}

object! {
    LoopEntry requires ["id", "from", "to", "maxIterations", "exitTo"] {
        #[schemars(pattern(r"^[a-zA-Z][a-zA-Z0-9_-]{0,63}$"))]
        pub id: Name,
        /// The last Agent of a round.
        pub from: Name,
        /// The first Agent of a round.
        pub to: Name,
        /// Rounds in one batch.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub max_iterations: u32,
        /// Who works after the last round.
        pub exit_to: Name,
    }
}

object! {
    TerminationEntry requires ["agent", "condition", "decisionBy", "automatic"] {
        /// The node after which the run may complete.
        pub agent: Name,
        /// Prose for the deciding Agent to judge.
        #[schemars(length(min = 1, max = 4000))]
        pub condition: String,
        /// Always "main".
        #[schemars(extend("const" = "main"))]
        pub decision_by: String,
        /// Whether that Agent may complete the run without Main.
        pub automatic: bool,
    }
}

object! {
    ResultFormatEntry {
        #[schemars(length(max = 12), inner(length(min = 1, max = 80)))]
        pub presets: Vec<String>,
        #[schemars(length(max = 20_000))]
        pub custom: String,
        /// Forbids publishing anything.
        pub none: bool,
    }
}

object! {
    Collaboration requires ["id", "displayName", "memberAgentIds", "renamePolicy"] {
        pub id: Name,
        #[schemars(length(min = 1, max = 160))]
        pub display_name: String,
        /// The members in version 2; version 3 ignores it.
        pub member_agent_ids: Vec<Name>,
        pub rename_policy: RenamePolicy,
        pub formation_snapshot: Option<FormationSnapshot>,
    }
}

object! {
    /// An editor's undo data.
    FormationSnapshot requires [
        "schemaVersion", "workflowRevision", "memberRoutes", "memberDecisionPlans",
        "inboundRoutes", "formedRoutes"
    ] {
        #[schemars(extend("const" = 1))]
        pub schema_version: u32,
        pub workflow_revision: Value,
        pub member_routes: Value,
        pub member_decision_plans: Value,
        pub inbound_routes: Value,
        pub formed_routes: Value,
        pub input_target: Option<Name>,
        pub termination_agent: Option<Name>,
        pub member_canvas_nodes: BTreeMap<String, Point>,
    }
}

object! {
    ScopedWorkflow requires ["schemaVersion", "rootAgentIds", "groups"] {
        #[schemars(extend("const" = 1))]
        pub schema_version: u32,
        /// The Agents that are nodes of the root graph, `main` first.
        pub root_agent_ids: Vec<Name>,
        #[schemars(length(max = 25))]
        pub groups: Vec<GroupEntry>,
    }
}

object! {
    GroupEntry requires ["id", "leaderAgentId", "allowLeaderReconfiguration", "workflow"] {
        pub id: Name,
        pub parent_group_id: Option<Name>,
        pub leader_agent_id: Name,
        /// Who picks the weak edge that leaves the group.
        pub decision_by: DecisionBy,
        pub allow_leader_reconfiguration: bool,
        pub workflow: GroupGraph,
    }
}

object! {
    GroupGraph requires ["nodes", "input", "routes"] {
        pub nodes: Vec<GroupNode>,
        pub input: GroupEntrance,
        pub routes: Routes,
        #[schemars(length(max = 50))]
        pub loops: Vec<LoopEntry>,
        pub canvas: Option<GroupCanvas>,
    }
}

object! {
    /// A node with the one of `agentId`, `groupId` and `gateId` that its kind calls for.
    GroupNode requires ["kind", "nodeId"] {
        pub kind: NodeKind,
        pub node_id: Name,
        pub agent_id: Option<Name>,
        pub group_id: Option<Name>,
        pub gate_id: Option<Name>,
    }
}

object! {
    GroupEntrance requires ["source", "edges"] {
        #[schemars(extend("const" = "input"))]
        pub source: String,
        /// Each starts one parallel path.
        #[schemars(length(min = 1))]
        pub edges: Vec<ParallelEdge>,
    }
}

object! {
    ParallelEdge requires ["kind", "target"] {
        #[schemars(extend("const" = "parallel"))]
        pub kind: String,
        pub target: Name,
    }
}
