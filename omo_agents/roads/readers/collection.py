"""The networks of the public TNTP collection that can be downloaded, with their checksums."""

from omo_agents.roads.readers.fixed_costs import Factors

COMMIT = "d1639b4ef218c17928ba573e806ddf8ba5e7ae6d"
BASE_URL = f"https://raw.githubusercontent.com/bstabler/TransportationNetworks/{COMMIT}"
CITATION = (
    "Data: Transportation Networks for Research Core Team, Transportation Networks for Research, "
    f"https://github.com/bstabler/TransportationNetworks (commit {COMMIT[:7]}). "
    "Donated for academic research only; please cite it."
)


# The collection states these in its README files, not in the network files.
DOCUMENTED_FACTORS = {
    "chicagosketch_net.tntp": Factors(toll=0.02, distance=0.04),
    "chicagoregional_net.tntp": Factors(toll=0.1, distance=0.25),
    "philadelphia_net.tntp": Factors(toll=0.055, distance=0),
}

# The period in hours and the capacity of a give-way link, from the note in these directories.
DOCUMENTED_JUNCTIONS = {
    "hessen-asym_net.tntp": (21.5, 25_000.0),
    "terrassa-asym_net.tntp": (5.0, 4_000.0),
    "winnipeg-asym_net.tntp": (7.0, 400.0),
}

# Each directory's link, trips and any node file, in that order, with its SHA-256 where known.
NETWORKS: dict[str, dict[str, str | None]] = {
    "Anaheim": {
        "Anaheim_net.tntp": (
            "99933b415e9500b13907829c37a43cfa9141714fad5af279081e28e5f9356f9a"
        ),
        "Anaheim_trips.tntp": (
            "906893854cd0db4479c0b5f07678ce5616fa8e42e2b997f918c378309c66a94e"
        ),
        "anaheim_nodes.geojson": (
            "09467725693e40b1aad64dbb27520c78967271cf0000bce01eb607b0dda63161"
        ),
    },
    "Austin": {
        "Austin_net.tntp": (
            "349a324f6b47c8d7bfabb171b1db56e8ef5803432a6f7e41d421aa646f623041"
        ),
        "Austin_trips_am.tntp": (
            "78b865537f588373734a7d30879a8631495080ce270541ed6502cc696d7fed42"
        ),
    },
    "Barcelona": {
        "Barcelona_net.tntp": None,
        "Barcelona_trips.tntp": None,
    },
    "Berlin-Center": {
        "berlin-center_net.tntp": (
            "324801e4d49485cfaa3641ed54250bf1764c925e7324bf2685ecef191a1badfd"
        ),
        "berlin-center_trips.tntp": (
            "f44ea3dbf376075ced1b666c7e3ec88ca3cd3edcf9ec155384f332579d2398e1"
        ),
        "berlin-center_node.tntp": (
            "a838375c7cf8c45c2b446c109bc3cb0814a9743c7a55b45937619ad73cd750dd"
        ),
    },
    "Berlin-Friedrichshain": {
        "friedrichshain-center_net.tntp": None,
        "friedrichshain-center_trips.tntp": None,
        "friedrichshain-center_node.tntp": None,
    },
    "Berlin-Mitte-Center": {
        "berlin-mitte-center_net.tntp": None,
        "berlin-mitte-center_trips.tntp": None,
        "berlin-mitte-center_node.tntp": None,
    },
    "Berlin-Mitte-Prenzlauerberg-Friedrichshain-Center": {
        "berlin-mitte-prenzlauerberg-friedrichshain-center_net.tntp": None,
        "berlin-mitte-prenzlauerberg-friedrichshain-center_trips.tntp": None,
        "berlin-mitte-prenzlauerberg-friedrichshain-center_node.tntp": None,
    },
    "Berlin-Prenzlauerberg-Center": {
        "berlin-prenzlauerberg-center_net.tntp": None,
        "berlin-prenzlauerberg-center_trips.tntp": None,
        "berlin-prenzlauerberg-center_node.tntp": None,
    },
    "Berlin-Tiergarten": {
        "berlin-tiergarten_net.tntp": (
            "b6cec5bb9f15ba0d77924c6d3cf921a057ea478835610b1ae410041cc07b6038"
        ),
        "berlin-tiergarten_trips.tntp": (
            "c8c78280f705aa24a2ee4884d56600088a30f899d17412203524c85ecd53552c"
        ),
        "berlin-tiergarten_node.tntp": (
            "018e7d53772f723e8375d641d985a3ebbc2eba88af9be3e2745ea8aef9ce329c"
        ),
    },
    "Birmingham-England": {
        "Birmingham_Net.tntp": None,
        "Birmingham_Trips.tntp": None,
        "Birmingham_Nodes.tntp": None,
    },
    "Braess-Example": {
        "Braess_net.tntp": (
            "4cec6e3cd603604347c4ed3deb0de815e62241147d40932e0e962fbd26d83d01"
        ),
        "Braess_trips.tntp": (
            "4723c01fa0ffbef3d427ba16519cabe74ece85fca67f2aa3e70446053f625423"
        ),
    },
    "chicago-regional": {
        "ChicagoRegional_net.tntp": (
            "5134323ddb0a664d0265e45226250a55c6ce45055f7b4dd85638a7a1847bb0c2"
        ),
        "ChicagoRegional_trips.tntp": (
            "20e23d207c08e2ae81f0e4e64d2b5fe5a3b314595b717e185d0c098880019a7e"
        ),
        "ChicagoRegional_node.tntp": (
            "b993d56798822d3efe81db302d5b424274f63ac796c5a5ece0b445e5af13bbfe"
        ),
    },
    "Chicago-Sketch": {
        "ChicagoSketch_net.tntp": (
            "4396bff6101cb5ad3edaf0eb5b9aec051055cb7f0d85be907d24b43f98bf0027"
        ),
        "ChicagoSketch_trips.tntp": (
            "efe68abffc4af09e344cf1e175cfc048c08f4cd8f1f5454f74371b40e8245edc"
        ),
        "ChicagoSketch_node.tntp": (
            "21e7f3a0f033ad731ba9e7424607fcddea105c0fb3571410307839d3972393f1"
        ),
    },
    "Eastern-Massachusetts": {
        "EMA_net.tntp": None,
        "EMA_trips.tntp": None,
    },
    "GoldCoast": {
        "Goldcoast_network_2016_01.tntp": None,
        "Goldcoast_trips_2016_01.tntp": None,
        "Goldcoast_nodes_2016_01.tntp": None,
    },
    "Hessen-Asymmetric": {
        "Hessen-Asym_net.tntp": None,
        "Hessen-Asym_trips.tntp": None,
    },
    "Philadelphia": {
        "Philadelphia_net.tntp": None,
        "Philadelphia_trips.tntp": None,
        "Philadelphia_node.tntp": None,
    },
    "SiouxFalls": {
        "SiouxFalls_net.tntp": (
            "ace99b24cec69c273ff0cf3d6d074110177f0cc0ae24b0c7a9f4f4cb5e27635c"
        ),
        "SiouxFalls_trips.tntp": (
            "56f9566857f3f66730fd5c4232258d7ee3ac2931a476526331afd062f4958de7"
        ),
        "SiouxFalls_node.tntp": (
            "91c0b954dcfc6f6f08f48de1ce9d245261f5188a33aef76acf3ce1fff0809969"
        ),
    },
    "Sydney": {
        "Sydney_net.tntp": None,
        "Sydney_trips.tntp.zip": None,
        "Sydney_node.tntp": None,
    },
    "Terrassa-Asymmetric": {
        "Terrassa-Asym_net.tntp": None,
        "Terrassa-Asym_trips.tntp": None,
    },
    "Winnipeg": {
        "Winnipeg_net.tntp": (
            "b7958f3a25f3d80890b2a4d5c534dc0820d1b4c8e8debb8ddbb5f9eb6f0fb593"
        ),
        "Winnipeg_trips.tntp": (
            "b5b8b08ca486b6213227401695fd8066db98821696513d512ddc4d9220d7397b"
        ),
    },
    "Winnipeg-Asymmetric": {
        "Winnipeg-Asym_net.tntp": (
            "7c6442df6e47d0a18d2697260980b7fc0b9ea8a7aac70fe7adf5cc58b2c99d77"
        ),
        "Winnipeg-Asym_trips.tntp": (
            "99663de5d3434f8a746f9593c6276b6c0f62bf7b3e5aa2e3c90fdf4038ca6a3c"
        ),
    },
}  # fmt: skip
