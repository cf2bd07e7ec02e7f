//! The geo pack against Shapely and pyproj, on seeded shapes with holes and several parts.

use sar_testkit::Finished;

fn agrees(check: &str) {
    let mut world = crate::world();
    world.start_daemon();
    let python = std::env::var("SAR_SDK_PYTHON").expect("a Python with Shapely and pyproj");
    let script = include_str!("geo_oracle.py");
    let ran = world
        .command(&python, &["-c", script, check, env!("CARGO_BIN_EXE_sarctl")])
        .spawn()
        .unwrap();
    Finished::of(ran).exits(0).says("comparisons agree");
}

macro_rules! checks {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs Shapely and pyproj: run .ci/real"]
        fn $name() {
            agrees(stringify!($name));
        }
    )*};
}

checks!(planar_reads, planar_edits, planar_zones, geodesic_reads, geodesic_zones);
