//! Several engines as the layers of one document.

use sar_protocols::Fault;
use sar_runtime::documents::Change;

/// Declares an engine whose fields are engines, and its diff, which has the same fields.
///
/// Its entities are named `layer/id`, and its diff reads `[{layer, diff}]`. All layers share one
/// history, and a diff that any layer refuses changes none. Your crate needs `serde` and `schemars`.
///
/// ```ignore
/// composite! { pub struct Site, SiteDiff { wells: Records, parcels: Features } }
/// let plan = |site: &View<Site>, input| Ok(((), SiteDiff { wells, ..Default::default() }));
/// ```
#[macro_export]
macro_rules! composite {
    ($(#[$meta:meta])* $vis:vis struct $name:ident, $diff:ident { $($layer:ident: $engine:ty),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Default, ::serde::Serialize, ::serde::Deserialize)]
        $vis struct $name {
            $(pub $layer: $engine,)+
        }

        #[derive(Clone, Default)]
        $vis struct $diff {
            $(pub $layer: <$engine as $crate::__composite::StateEngine>::Diff,)+
        }

        const _: () = {
            use $crate::__composite::*;

            impl StateEngine for $name {
                type Diff = $diff;
                const SNAPSHOT_VERSION: u16 = version_of(&[$(<$engine>::SNAPSHOT_VERSION),+]);

                fn check(&self, diff: &$diff) -> Result<(), Fault> {
                    $(self.$layer.check(&diff.$layer).map_err(|it| fault_in(stringify!($layer), it))?;)+
                    Ok(())
                }

                fn apply(&mut self, diff: &$diff) {
                    $(self.$layer.apply(&diff.$layer);)+
                }

                fn entity_count(&self) -> usize {
                    [$(self.$layer.entity_count()),+].iter().sum()
                }

                fn ids(&self) -> impl Iterator<Item = impl AsRef<str>> {
                    ::std::iter::empty()$(.chain(
                        self.$layer.ids().map(|id| format!("{}/{}", stringify!($layer), id.as_ref()))
                    ))+
                }

                fn entity(&self, key: &str) -> Option<Value> {
                    match key.split_once('/')? {
                        $((stringify!($layer), id) => self.$layer.entity(id),)+
                        _ => None,
                    }
                }
            }

            impl DiffAlgebra for $diff {
                fn merge(&mut self, later: Self) {
                    $(self.$layer.merge(later.$layer);)+
                }

                fn invert(&self) -> Self {
                    Self { $($layer: self.$layer.invert()),+ }
                }

                fn is_empty(&self) -> bool {
                    $(self.$layer.is_empty())&&+
                }

                fn changes(&self) -> Vec<Change> {
                    ::std::iter::empty()$(.chain(
                        self.$layer.changes().into_iter().map(|it| change_in(stringify!($layer), it))
                    ))+.collect()
                }
            }

            #[derive(::serde::Serialize, ::serde::Deserialize, ::schemars::JsonSchema)]
            #[serde(tag = "layer", content = "diff", deny_unknown_fields)]
            #[allow(non_camel_case_types)]
            enum LayerDiff {
                $($layer(<$engine as StateEngine>::Diff),)+
            }

            impl ::serde::Serialize for $diff {
                fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let all = [$((!self.$layer.is_empty()).then(|| LayerDiff::$layer(self.$layer.clone()))),+];
                    serializer.collect_seq(all.into_iter().flatten().collect::<Vec<_>>())
                }
            }

            impl<'de> ::serde::Deserialize<'de> for $diff {
                fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let mut all = Self::default();
                    for part in <Vec<LayerDiff> as ::serde::Deserialize>::deserialize(deserializer)? {
                        match part {
                            $(LayerDiff::$layer(diff) if all.$layer.is_empty() => all.$layer = diff,)+
                            _ => return Err(::serde::de::Error::custom("a layer is given twice")),
                        }
                    }
                    Ok(all)
                }
            }

            impl ::schemars::JsonSchema for $diff {
                fn schema_name() -> ::std::borrow::Cow<'static, str> {
                    stringify!($diff).into()
                }

                fn json_schema(generator: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                    <Vec<LayerDiff> as ::schemars::JsonSchema>::json_schema(generator)
                }
            }
        };
    };
}

/// Rises whenever one of the layers' does.
pub const fn version_of(layers: &[u16]) -> u16 {
    match layers {
        [first, rest @ ..] => first.wrapping_add(version_of(rest)),
        [] => 0,
    }
}

pub fn fault_in(layer: &str, fault: Fault) -> Fault {
    Fault { message: format!("in the layer {layer}, {fault}"), ..fault }
}

pub fn change_in(layer: &str, change: Change) -> Change {
    Change { id: format!("{layer}/{}", change.id), ..change }
}
