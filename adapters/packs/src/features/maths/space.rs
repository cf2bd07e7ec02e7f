//! What a document's coordinates mean.

use geo::Coord;
use sar_protocols::{Fault, text::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::{Path, positions, xy};
use crate::{
    features::{Feature, Map, feature::MAX_ORDINATE},
    input,
};

const LON_LAT: &str = "EPSG:4326";
const PLANAR: &str = "local-planar";
/// In degrees. Real files overshoot a pole or the antimeridian by their rounding.
pub const SLACK: f64 = 1e-6;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    LonLat,
    Metres,
    /// A plane in a unit that nobody has named.
    Local,
}

input! {
    #[derive(Default)]
    pub struct Options {
        /// A label such as EPSG:3857 or local-planar; nothing is reprojected. By default EPSG:4326,
        /// or local-planar if localUnit is m.
        crs: Option<Crs>,
        /// The unit of the coordinates. deg makes them longitude and latitude.
        local_unit: Option<LocalUnit>,
    }

    #[serde(untagged)]
    enum Crs { Code(String), Label { code: String } }

    enum LocalUnit { M, Deg }

    /// A number in the unit of the coordinates (degrees, if they are longitude and latitude), or
    /// {value, unit}. m and km are geodesic on longitude and latitude.
    #[derive(Clone, Copy)]
    #[serde(untagged)]
    pub enum Distance { Local(f64), Stated { value: f64, unit: Unit } }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    M,
    Km,
    Deg,
    Local,
}

/// A distance that fits the document.
#[derive(Clone, Copy)]
pub struct Reach {
    pub value: f64,
    pub unit: Unit,
    pub is_geodesic: bool,
}

impl Options {
    pub fn of(map: &Map) -> Self {
        Self::deserialize(&map.info().options).unwrap_or_default()
    }

    pub fn crs(&self) -> String {
        match (&self.crs, &self.local_unit) {
            (Some(Crs::Code(code) | Crs::Label { code }), _) => crs_code(code),
            (None, Some(LocalUnit::M)) => PLANAR.into(),
            (None, _) => LON_LAT.into(),
        }
    }

    pub fn space(&self) -> Result<Space, Fault> {
        match (self.crs().as_str(), &self.local_unit) {
            (crs @ LON_LAT, Some(LocalUnit::M)) | (crs @ PLANAR, Some(LocalUnit::Deg)) => {
                let message = format!("that localUnit does not fit {crs}");
                Err(Fault::invalid(message, "Leave one of the two out."))
            }
            (LON_LAT, _) | (_, Some(LocalUnit::Deg)) => Ok(Space::LonLat),
            (_, Some(LocalUnit::M)) => Ok(Space::Metres),
            (_, None) => Ok(Space::Local),
        }
    }

    /// What a GeoJSON file must name, since its readers would take it for longitude and latitude.
    pub fn crs_urn(&self) -> Option<String> {
        let crs = Some(self.crs()).filter(|crs| crs != LON_LAT)?;
        Some(format!("urn:ogc:def:crs:EPSG::{}", crs.strip_prefix("EPSG:")?))
    }
}

/// One spelling for the many of a system, such as `urn:ogc:def:crs:EPSG::3857`.
pub fn crs_code(name: &str) -> String {
    let upper = name.to_uppercase();
    match upper.rsplit([':', '/']).next().unwrap_or_default() {
        "CRS84" | "CRS84H" | "WGS84" | "4326" | "4979" => LON_LAT.into(),
        number if upper.contains("EPSG") && number.parse::<u32>().is_ok() => {
            format!("EPSG:{number}")
        }
        _ => clip(name, 200).into(),
    }
}

impl Space {
    pub fn of(map: &Map) -> Self {
        Options::of(map).space().unwrap_or(Self::Local)
    }

    /// Of lengths and distances.
    pub fn unit(self) -> Unit {
        if self == Self::Local { Unit::Local } else { Unit::M }
    }

    pub fn reach(self, distance: Distance) -> Result<Reach, Fault> {
        let (value, unit) = match distance {
            Distance::Local(value) => (value, Unit::Local),
            Distance::Stated { value, unit: Unit::Km } => (value * 1000.0, Unit::M),
            Distance::Stated { value, unit } => (value, unit),
        };
        let unit = match (self, unit) {
            (Self::LonLat, Unit::Local | Unit::Deg) => Unit::Deg,
            (_, Unit::Local) | (Self::LonLat | Self::Metres, Unit::M) => self.unit(),
            _ => {
                return Err(Fault::invalid(
                    "that unit does not fit the document's coordinates",
                    "Give a bare number, or create a document whose localUnit is m or deg.",
                ));
            }
        };
        if value == 0.0 || value.abs() > MAX_ORDINATE {
            return Err(Fault::invalid("a distance cannot be 0, or beyond 1e15", "Give another."));
        }
        Ok(Reach { value, unit, is_geodesic: self == Self::LonLat && unit == Unit::M })
    }

    /// As [`Self::reach`], for a radius or a width.
    pub fn size(self, distance: Distance) -> Result<Reach, Fault> {
        let negative = || Fault::invalid("a radius or width must be above 0", "Give another.");
        Some(self.reach(distance)?).filter(|it| it.value > 0.0).ok_or_else(negative)
    }

    pub fn check(self, feature: &Feature) -> Result<(), Fault> {
        let is_off = |it: &Coord| it.x.abs() > 360.0 + SLACK || it.y.abs() > 90.0 + SLACK;
        let places = positions(feature.parts()).filter(|it| it.len() >= 2).map(xy);
        match places.filter(|_| self == Self::LonLat).find(is_off) {
            Some(Coord { x, y }) => Err(feature.fault(
                &format!("has the position [{x}, {y}], which is no longitude and latitude"),
                "Longitude comes first, and a bare distance is in degrees. For other coordinates, \
                 create a document with the option crs, such as local-planar.",
            )),
            None => Ok(()),
        }
    }

    /// What may be added to an x and leave it the same place.
    pub fn turns(self) -> &'static [f64] {
        if self == Self::LonLat { &[0.0, 360.0, -360.0] } else { &[0.0] }
    }

    /// Whether the edge goes the short way, over the antimeridian. One of a whole turn does not.
    pub fn jumps(self, a: Coord, b: Coord) -> bool {
        let width = (a.x - b.x).abs();
        self == Self::LonLat && width > 180.0 && (width - 360.0).abs() > SLACK
    }

    pub fn has_jump(self, feature: &Feature) -> bool {
        let mut edges = feature.parts().paths().flat_map(|path| path.windows(2));
        edges.any(|edge| self.jumps(xy(&edge[0]), xy(&edge[1])))
    }

    /// For work on the coordinates as they are written.
    pub fn require_flat(self, feature: &Feature) -> Result<(), Fault> {
        match self.has_jump(feature) {
            true => Err(feature.fault(
                "has an edge that jumps over the antimeridian",
                "To cross it, cut the shape there or let its longitudes run on past 180. To go the \
                 long way, add positions so that no edge spans more than 180 degrees.",
            )),
            false => Ok(()),
        }
    }

    /// For work that would tear apart what meets at the antimeridian.
    pub fn require_uncut(self, feature: &Feature) -> Result<(), Fault> {
        let reaches = |path: &Path, x: f64| path.iter().any(|it| (it[0] - x).abs() <= SLACK);
        let paths = || feature.parts().paths();
        let is_cut = self == Self::LonLat
            && [180.0, -180.0].iter().all(|x| paths().any(|it| reaches(it, *x)))
            && paths().any(|it| reaches(it, 180.0) != reaches(it, -180.0));
        match is_cut {
            true => Err(feature.fault(
                "is cut at the antimeridian",
                "Draw it in one piece, with longitudes that run on past 180.",
            )),
            false => Ok(()),
        }
    }
}
