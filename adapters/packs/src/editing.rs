//! What the records and geo packs do alike.

use sar_protocols::{Fault, api::documents::Macro};
use sar_runtime::{documents::View, funnel::Capability};
use serde_json::json;

use crate::{
    Props,
    entities::{Diff, Entity, Id},
    output,
    search::{Found, Searchable, chosen, one_of},
    targeted,
};

/// The note that holds the middle of the view.
pub const CENTER: &str = "view.center";

pub type Planned<Output, Item> = Result<(Output, Diff<Item>), Fault>;

targeted! {
    struct SetProps {
        /// Each replaces the property of its name. A null is stored as null.
        #[serde(default)]
        props: Props,
        /// The names of properties to take away.
        #[serde(default)]
        unset: Vec<String>,
    }

    struct Remove {}

    struct Focus {
        /// [x, y], instead of ids or target.
        center: Option<[f64; 2]>,
    }
}

output! {
    pub struct Counted {
        /// How many the call was applied to.
        pub count: usize,
    }

    pub struct Created {
        /// Of what was made, in order.
        pub ids: Vec<Id>,
    }

    struct Focused {
        center: [f64; 2],
    }
}

type CenterOf<E> = fn(&View<E>, Found<E>) -> Result<[f64; 2], Fault>;

/// `noun` is both what the entities are called and the first part of the capabilities' ids.
pub fn capabilities<E: Searchable>(noun: &str, center_of: CenterOf<E>) -> [Capability; 3] {
    let focus = move |view: &View<E>, Focus { ids, target, center }| {
        let center = match (center, ids.is_some() || target.is_some()) {
            (Some(center), false) => center,
            (None, true) => center_of(view, chosen(view, ids, target)?)?,
            _ => return Err(one_of("ids, target and center")),
        };
        view.set_note(CENTER, center);
        Ok(Focused { center })
    };
    [
        Capability::edit(
            &format!("{noun}.setProps"),
            &format!("Sets or takes away properties of {noun}. Their other properties stay."),
            |view: &View<E>, input| {
                set_props(view, input).map(|(output, diff)| (output, E::planned(view, diff)))
            },
        )
        .tagged(&["edit", "properties", "attributes", "update"]),
        Capability::edit(
            &format!("{noun}.remove"),
            &format!("Deletes the chosen {noun}."),
            |view: &View<E>, input| {
                remove(view, input).map(|(output, diff)| (output, E::planned(view, diff)))
            },
        )
        .tagged(&["edit", "delete"]),
        Capability::annotate(
            "view.focus",
            "Centres the shared view on a point, on the mean position of records, or on the middle \
             of the bounding box of features. The zoom stays.",
            focus,
        )
        .tagged(&["view", "pan", "centre"]),
    ]
}

pub fn highlight_and_nudge(noun: &str) -> Macro {
    let (target, when) = (json!({"setId": "$steps.find.setId"}), "$steps.find.count");
    let step = |id: &str, capability: String, input| json!({"id": id, "capability": capability, "input": input, "when": when});
    let definition = json!({
        "id": "workflow.highlightAndNudge",
        "title": "Highlight and nudge",
        "description": "Finds all that has these properties, centres the view on it, sets its \
            property `highlighted` to true and moves it by dx and dy. One undo takes back the \
            marks and the move.",
        "inputSchema": {
            "properties": {
                "propsEquals": {"type": "object", "description": "Properties and their values."},
                "dx": {"type": "number", "default": 1},
                "dy": {"type": "number", "default": 0},
            },
            "required": ["propsEquals"],
        },
        "steps": [
            {
                "id": "find",
                "capability": format!("{noun}.query"),
                "input": {"propsEquals": "$input.propsEquals"},
            },
            step("focus", "view.focus".into(), json!({"target": target})),
            step("mark", format!("{noun}.setProps"), json!({"target": target, "props": {"highlighted": true}})),
            step("move", format!("{noun}.translate"), json!({"target": target, "dx": "$input.dx", "dy": "$input.dy"})),
        ],
        "output": {"count": "$steps.find.count", "setId": "$steps.find.setId"},
    });
    serde_json::from_value(definition).expect("it has the shape of a macro")
}

pub fn create<T: Entity>(
    entities: impl IntoIterator<Item = Result<T, Fault>>,
) -> Planned<Created, T> {
    let (mut ids, mut diff) = (Vec::new(), Diff::default());
    for entity in entities {
        let entity = entity?;
        ids.push(entity.id().clone());
        diff.add(entity)?;
    }
    Ok((Created { ids }, diff))
}

pub fn change_each<T: Entity>(
    items: Vec<&std::sync::Arc<T>>,
    change: impl Fn(&mut T) -> Result<(), Fault>,
) -> Planned<Counted, T> {
    let mut diff = Diff::default();
    for before in &items {
        let mut after = T::clone(before);
        change(&mut after)?;
        diff.modify(before, after);
    }
    Ok((Counted { count: items.len() }, diff))
}

fn set_props<E: Searchable>(view: &View<E>, input: SetProps) -> Planned<Counted, E::Item> {
    if input.props.is_empty() && input.unset.is_empty() {
        return Err(Fault::invalid("no property is named", "Give props, unset or both."));
    }
    change_each(chosen(view, input.ids, input.target)?, |item| {
        let props = &mut E::props_mut(item).0;
        props.retain(|key, _| !input.unset.contains(key));
        props.extend(input.props.0.clone());
        Ok(())
    })
}

fn remove<E: Searchable>(view: &View<E>, input: Remove) -> Planned<Counted, E::Item> {
    let (items, mut diff) = (chosen(view, input.ids, input.target)?, Diff::default());
    items.iter().for_each(|item| diff.remove(item));
    Ok((Counted { count: items.len() }, diff))
}
