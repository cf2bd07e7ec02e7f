"""Makes calls through sarctl and compares with Shapely and pyproj. Arguments: the check, and sarctl."""

import json
import math
import random
import subprocess
import sys

import numpy
import shapely
from pyproj import Geod, Proj
from shapely import LineString, MultiLineString, MultiPoint, MultiPolygon, Point, Polygon, affinity
from shapely.geometry import mapping, shape
from shapely.ops import split

GEOD = Geod(ellps="WGS84")
PLACES = [(0, 0), (116.4, 39.9), (15.6, 78.2), (179.99, -17), (-70, -85)]
rng = random.Random(8)
compared = 0


def call(capability, **arguments):
    place = {} if capability == "document.create" else {"document": "map"}
    ran = subprocess.run(
        [sys.argv[2], "--json", "call", capability, "-"],
        input=json.dumps(arguments | place), capture_output=True, text=True,
    )
    assert ran.returncode == 0, (capability, ran.stdout, ran.stderr, arguments)
    return json.loads(ran.stdout)["output"]


def load(shapes, **options):
    call("document.create", name="map", pack="geo", options=options)
    features = [{"type": "Feature", "id": id, "geometry": mapping(it)} for id, it in shapes.items()]
    call("features.import", geojson={"type": "FeatureCollection", "features": features})


def fetch(ids):
    made = [shape(it["geometry"]) for it in call("document.get", ids=ids)["items"]]
    assert all(it.is_valid for it in made), [shapely.is_valid_reason(it) for it in made]
    return made


def edited(capability, read=None, **arguments):
    output = call(capability, **arguments)
    made = fetch(read or output["ids"])
    call("history.undo")
    return made


def near(ours, theirs, tolerance, *what):
    global compared
    compared += 1
    assert abs(ours - theirs) <= tolerance, (ours, theirs, *what)


def same_ids(capability, expected, **arguments):
    global compared
    compared += 1
    found = call(capability, **arguments)
    ids = call("features.export", target={"setId": found["setId"]})["features"] if found["count"] else []
    assert {it["id"] for it in ids} == set(expected), (capability, arguments, ids, expected)


def star(x, y, radius):
    count = rng.randint(6, 14)
    corners = [((at + rng.uniform(0, 0.6)) * math.tau / count, radius * rng.uniform(0.7, 1)) for at in range(count)]
    ring = [(x + r * math.cos(angle), y + r * math.sin(angle)) for angle, r in corners]
    return ring[:: rng.choice([1, -1])]


def generate(count, spread):
    """Shapes about 20 across, of all six types in turn."""
    def polygon(x, y):
        return Polygon(star(x, y, 10), [star(x + dx, y, 2) for dx in (-2.3, 2.3)[: rng.randint(1, 2)]])

    def line(x, y):
        return LineString([(x + 4 * at, y + rng.uniform(-5, 5)) for at in range(rng.randint(2, 6))])

    makers = [
        polygon,
        lambda x, y: MultiPolygon([polygon(x, y), polygon(x + 21, y + 3)]),
        line,
        lambda x, y: MultiLineString([line(x, y), line(x, y + 12)]),
        Point,
        lambda x, y: MultiPoint(star(x, y, 8)),
    ]
    shapes = {f"s{at}": makers[at % 6](rng.uniform(-spread, spread), rng.uniform(-spread, spread)) for at in range(count)}
    assert all(it.is_valid for it in shapes.values())
    return shapes


def planar_reads():
    shapes = generate(30, 40)
    load(shapes, localUnit="m")
    for id, it in shapes.items():
        near(call("measure.length", id=id)["length"], it.length, 1e-9, id)
        near(call("measure.area", id=id)["area"], it.area, 1e-9, id)
        others = {key: other for key, other in shapes.items() if key != id}
        expected = sorted(it.distance(other) for other in others.values())
        for found, distance in zip(call("spatial.nearest", id=id, k=8)["features"], expected[:8], strict=True):
            near(found["distance"], distance, 1e-9, id, found)
            near(found["distance"], it.distance(shapes[found["id"]]), 1e-9, id, found)
    for at in range(8):
        x, y = rng.uniform(-30, 30), rng.uniform(-30, 30)
        area, box = Polygon(star(x, y, 45), [star(x, y, 6)]), (x, y, x + 6 * at + 1, y + 6 * at + 1)
        having = lambda test: [id for id, it in shapes.items() if test(it)]
        ring, filled = area.exterior.coords[:], Polygon(area.exterior)
        same_ids("features.query", having(shapely.box(*box).intersects), bbox=box)
        same_ids("spatial.within", having(shapely.box(*box).covers), bbox=box)
        same_ids("region.select", having(filled.intersects), ring=ring)
        same_ids("region.select", having(filled.covers), ring=ring, predicate="contains")
        call("features.draw", features=[{"id": "area", **mapping(area)}])
        same_ids("spatial.within", having(area.covers), containerId="area")
        call("history.undo")


def planar_edits():
    shapes = generate(24, 12)
    load(shapes, localUnit="m")
    areas = [id for id, it in shapes.items() if it.area]
    for id in list(shapes)[:6]:
        angle, it = rng.uniform(-360, 360), shapes[id]
        [ours] = edited("features.rotate", [id], ids=[id], angle=angle, origin=(1, 2))
        near(ours.hausdorff_distance(affinity.rotate(it, angle, (1, 2))), 0, 1e-9, id)
        [ours] = edited("features.scale", [id], ids=[id], factor=-1.5, factorY=0.3, origin=(1, 2))
        near(ours.hausdorff_distance(affinity.scale(it, -1.5, 0.3, origin=(1, 2))), 0, 1e-9, id)
    for id, other in zip(areas, areas[1:] + areas[:1]):
        it = shapes[id]
        [ours], theirs = edited("features.merge", ids=[id, other]), it | shapes[other]
        near((ours ^ theirs).area, 0, 1e-9, "merge", id)
        first = shapely.get_parts(it)[0]
        (x, y), hole = first.envelope.centroid.coords[0], Polygon(first.interiors[0]).centroid
        knife = [(x - 3, y - 20), hole.coords[0], (x + 2, y + 20)]
        ours, theirs = edited("features.split", id=id, line=knife), split(it, LineString(knife)).geoms
        pieces = sorted(part.area for piece in ours for part in shapely.get_parts(piece))
        for piece, expected in zip(pieces, sorted(it.area for it in theirs), strict=True):
            near(piece, expected, 1e-9, "split", id)
        [ours] = edited("features.fillHole", [id], ids=[id])
        near(ours.area, sum(Polygon(part.exterior).area for part in shapely.get_parts(it)), 1e-9, id)
        cut = [hole.coords[0], (hole.x, y + 20)]
        holes = call("features.openHole", id=id, cut=cut, width=0.1)["holes"]
        near((fetch([id])[0] ^ (it - LineString(cut).buffer(0.05))).area, 0, 1e-5, "open", id)
        near(call("features.closeHole", id=id, width=0.2)["holes"], holes + 1, 0, "close", id)
        near((fetch([id])[0] ^ it).area, 0, 0.05, "close", id)
        call("history.undo"), call("history.undo")


def planar_zones():
    shapes = generate(24, 40)
    load(shapes, localUnit="m")
    for id, it in shapes.items():
        for distance in [rng.uniform(0.1, 2), rng.uniform(2, 30)] + [-rng.uniform(0.1, 1.2)] * bool(it.area):
            [ours], theirs = edited("features.buffer", ids=[id], distance=distance), it.buffer(distance, 64)
            near((ours ^ theirs).area, 0, theirs.length * abs(distance) * 2e-3, "buffer", id, distance)
        for distance in (rng.uniform(0.1, 3), -rng.uniform(0.1, 3)) * (it.geom_type == "LineString"):
            [ours], theirs = edited("features.offset", id=id, distance=distance), it.offset_curve(distance, quad_segs=64)
            near(ours.hausdorff_distance(theirs), 0, abs(distance) * 0.01, "offset", id, distance)


def on_earth(count, spread):
    """For each place, shapes 2 to 20 km across. Those at the antimeridian jump over it."""
    shapes = {}
    for at, (lon, lat) in enumerate(PLACES):
        chart, metres = Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84"), rng.uniform(100, 1000)
        lift = lambda xy: numpy.column_stack(chart(*(xy * metres).T, inverse=True))
        shapes |= {f"{at}{id}": shapely.transform(it, lift) for id, it in generate(count, spread).items()}
    load(shapes)
    return shapes


def paths(it):
    parts = shapely.get_parts(it)
    return shapely.get_rings(parts) if it.geom_type.endswith("Polygon") else parts


def dense(it, metres):
    """Positions along its geodesic edges, for each path."""
    for path in paths(it):
        positions = path.coords[:1]
        for a, b in zip(path.coords, path.coords[1:]):
            positions += GEOD.npts(*a, *b, int(GEOD.inv(*a, *b)[2] / metres) + 1) + [b]
        yield numpy.array(positions)


def straight(it, metres):
    """Positions along its edges as they are drawn in degrees, the short way round, for each path."""
    for path in paths(it):
        corners = numpy.array(path.coords)
        corners[:, 0] = numpy.unwrap(corners[:, 0], period=360)
        pieces = [numpy.linspace(a, b, int(GEOD.inv(*a, *b)[2] / metres) + 2) for a, b in zip(corners, corners[1:])]
        yield numpy.concatenate([corners[:1], *pieces])


def apart(point, lines):
    """On a chart around the point, distances from it are geodesic."""
    least = math.inf
    for line in lines:
        bearings, _, metres = GEOD.inv(numpy.full(len(line), point[0]), numpy.full(len(line), point[1]), *line.T)
        xy = numpy.column_stack([metres * numpy.sin(numpy.radians(bearings)), metres * numpy.cos(numpy.radians(bearings))])
        least = min(least, (LineString(xy) if len(xy) > 1 else Point(xy[0])).distance(Point(0, 0)))
    return least


def geodesic_reads():
    shapes = on_earth(6, 0)
    for id, it in shapes.items():
        length = sum(GEOD.line_length(*path.xy) for path in paths(it) if path.geom_type != "Point")
        near(call("measure.length", id=id)["length"], length, 1e-5, id)
        ring_area = lambda ring: abs(GEOD.polygon_area_perimeter(*ring.xy)[0])
        polygons = [part for part in shapely.get_parts(it) if part.geom_type == "Polygon"]
        area = sum(ring_area(part.exterior) - sum(map(ring_area, part.interiors)) for part in polygons)
        near(call("measure.area", id=id)["area"], area, area * 1e-8, id)
    lines = {id: list(straight(it, 100)) for id, it in shapes.items()}
    for lon, lat in PLACES:
        for metres in (50e3, 3000e3):
            point = GEOD.fwd(lon, lat, rng.uniform(0, 360), metres)[:2]
            expected = sorted(apart(point, it) for it in lines.values())
            for found, distance in zip(call("spatial.nearest", point=point, k=7)["features"], expected[:7], strict=True):
                near(found["distance"], distance, 0.1, point, found)
    for _ in range(12):
        a, b = (f"{place}s{rng.randrange(6)}" for place in rng.sample(range(len(PLACES)), 2))
        corners = [(it, other) for one, other in ((a, b), (b, a)) for it in shapely.get_coordinates(shapes[one])]
        expected = min(apart(corner, lines[other]) for corner, other in corners)
        near(call("spatial.distance", a=a, b=b)["distance"], expected, 0.1, a, b)
    # Edges so long that the geodesic lies hundreds of kilometres from them.
    wide = Polygon([(-120, 30), (-70, 30), (-60, 55), (-120, 49)])
    call("features.draw", features=[{"id": "wide", **mapping(wide)}])
    edges = list(straight(wide, 200))
    for point in [(x, y) for x in (-110, -95, -66) for y in (29, 31, 50, 53, 56)]:
        expected = 0 if wide.intersects(Point(point)) else apart(point, edges)
        near(call("spatial.distance", a="wide", b=point)["distance"], expected, 0.1 * bool(expected), point)


def geodesic_zones():
    shapes = on_earth(6, 0)

    def lies_at(ours, it, metres, *what):
        corners, lines = shapely.get_coordinates(ours), list(dense(it, 500))
        assert abs(corners[:, 0]).max() <= 180 or not ours.area, what
        for corner in corners[abs(corners[:, 0]) != 180][:: len(corners) // 25 + 1]:
            near(apart(corner, lines), abs(metres), abs(metres) * 3e-3, *what)

    for id, it in shapes.items():
        lon, lat = PLACES[int(id[0])]
        chart = Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84")
        flat = shapely.transform(it, lambda xy: numpy.column_stack(chart(*xy.T)))
        for metres in [rng.uniform(200, 20e3)] + [-100] * bool(flat.area):
            [ours] = edited("features.buffer", ids=[id], distance={"value": metres, "unit": "m"})
            lies_at(ours, it, metres, "buffer", id, metres)
            area = flat.buffer(metres, 64).area
            near(abs(GEOD.geometry_area_perimeter(shapely.orient_polygons(ours))[0]), area, area * 3e-3, id)
        if it.geom_type == "LineString":
            lies_at(edited("features.offset", id=id, distance={"value": 0.1, "unit": "km"})[0], it, 100, "offset", id)
        if it.geom_type == "Point":
            radius = {"value": 300, "unit": "km"}
            lies_at(edited("features.drawCircle", center=it.coords[0], radius=radius)[0], it, 300e3, "circle", id)
    road = LineString([(170, 62), (-165, 68), (-150, 61)])
    call("features.draw", features=[{"id": "road", **mapping(road)}])
    lies_at(edited("features.buffer", ids=["road"], distance={"value": 20, "unit": "km"})[0], road, 20e3, "road")


globals()[sys.argv[1]]()
print(compared, "comparisons agree")
