//! Where an editor draws the graph. A run ignores it.

use std::collections::BTreeMap;

words!(Port { Top, Right, Bottom, Left });
words!(LayoutMode { Free, Layered });

object! {
    Canvas {
        #[schemars(extend("const" = 1))]
        pub schema_version: Option<u32>,
        pub nodes: BTreeMap<String, RootPoint>,
        pub edges: BTreeMap<String, EdgePorts>,
        pub viewport: RootViewport,
        pub layout_mode: LayoutMode,
        pub connections: Connections,
    }
}

object! {
    GroupCanvas requires ["schemaVersion", "nodes", "edges", "viewport", "layoutMode"] {
        #[schemars(extend("const" = 1))]
        pub schema_version: u32,
        pub nodes: BTreeMap<String, Point>,
        pub edges: BTreeMap<String, EdgePorts>,
        pub viewport: Viewport,
        pub layout_mode: LayoutMode,
        pub connections: Connections,
    }
}

object! {
    RootPoint requires ["x", "y"] {
        #[schemars(range(min = -20_000, max = 20_000))]
        pub x: f64,
        #[schemars(range(min = -20_000, max = 20_000))]
        pub y: f64,
    }
}

object! {
    Point requires ["x", "y"] {
        pub x: f64,
        pub y: f64,
    }
}

object! {
    RootViewport {
        pub x: f64,
        pub y: f64,
        #[schemars(range(min = 0.08, max = 2.4))]
        pub zoom: Option<f64>,
    }
}

object! {
    Viewport requires ["x", "y", "zoom"] {
        pub x: f64,
        pub y: f64,
        pub zoom: f64,
    }
}

object! {
    EdgePorts {
        pub source_port: Option<Port>,
        pub target_port: Option<Port>,
        pub source_port_pinned: bool,
        pub target_port_pinned: bool,
    }
}

object! {
    /// An editor saves `false` while the graph is not connected to its input or its end.
    Connections {
        #[schemars(extend("const" = true))]
        pub input: Option<bool>,
        #[schemars(extend("const" = true))]
        pub termination: Option<bool>,
    }
}
