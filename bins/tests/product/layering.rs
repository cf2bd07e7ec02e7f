use std::process::Command;

use serde_json::Value;

/// A folder may depend only on those before it.
const LAYERS: [&str; 5] = ["protocols", "runtime", "actors", "adapters", "bins"];
const NEVER_KNOWN: [(&str, &[&str]); 3] = [
    ("protocols", &["tokio", "ractor", "redb", "rustix"]),
    ("runtime", &["axum", "hyper", "reqwest", "gix"]),
    ("actors", &["axum", "hyper", "reqwest", "rmcp", "gix", "landlock", "nix", "redb"]),
];

#[test]
fn dependencies_point_one_way() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let folder = |path: &Value| {
        path.as_str().unwrap()[root.len() + 1..].split('/').next().unwrap().to_owned()
    };
    let layer =
        |folder: &str| LAYERS.iter().position(|layer| *layer == folder).unwrap_or(LAYERS.len());

    let mut edges = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let own = folder(&package["manifest_path"]);
        assert!(
            layer(&own) < LAYERS.len() || own == "testkit" || own == "examples",
            "{own} has no place"
        );
        for dependency in
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev")
        {
            let name = dependency["name"].as_str().unwrap();
            let is_banned =
                NEVER_KNOWN.iter().any(|(folder, banned)| *folder == own && banned.contains(&name));
            let points_up =
                dependency.get("path").is_some_and(|path| layer(&folder(path)) >= layer(&own));
            assert!(!is_banned && !points_up, "{} must not depend on {name}", package["name"]);
            edges += usize::from(dependency.get("path").is_some());
        }
    }
    assert!(edges > LAYERS.len());
}
