//! Tables as other tools write them: marked ids, KONECT's comments, headers, and foreign formats.

use spmill_matrix::{Fields, Reading, Role};
use spmill_storage::{
    Result,
    input::{self, Keys, Opened},
};

use crate::{
    rig::{Rig, Triple, assert_says, gzip, triples},
    tables::decoded,
};

/// A graph as it was read, with its edges as `(source, target, weight)` in sorted order.
#[derive(Debug)]
struct Graph {
    shape: [u64; 2],
    edges: Vec<Triple>,
    notes: String,
}

fn import(rig: &Rig, opened: Opened) -> Result<Graph> {
    let store = rig.imported(opened)?;
    let mut edges: Vec<_> =
        triples(&store).into_iter().map(|(to, from, w)| (from, to, w)).collect();
    edges.sort_by_key(|&(from, to, _)| (from, to));
    Ok(Graph { shape: [store.stats().rows, store.stats().columns], edges, notes: notes(rig) })
}

fn notes(rig: &Rig) -> String {
    std::mem::take(&mut *rig.notes.lock().unwrap()).join("\n")
}

fn read_as(text: impl AsRef<[u8]>, reading: Reading) -> Result<Graph> {
    let (rig, keys) = (Rig::new(), Keys { reading, ..Keys::default() });
    import(&rig, Opened::of(rig.file("edges.txt", text), None, &keys)?)
}

fn read(text: &str) -> Graph {
    read_as(text, Reading::default()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

fn relabel() -> Reading {
    Reading { relabel: true.into(), ..Reading::default() }
}

fn relabelled(text: &str) -> Graph {
    read_as(text, relabel()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

/// The values of a table in C order, and its notes.
fn values(text: &str, id: Option<&str>) -> Result<(Vec<f64>, String)> {
    let (rig, fields) = (Rig::new(), Fields { id: id.map(Into::into), ..Fields::default() });
    let keys = Keys { role: Role::Values, fields, ..Keys::default() };
    let (.., values) = decoded(&rig, Opened::of(rig.file("x.csv", text), None, &keys)?)?;
    Ok((values, notes(&rig)))
}

#[test]
fn a_marked_id_reads_as_it_does_in_quotes() {
    let tables: [&[[&str; 2]]; 5] = [
        &[["#rust", "#gpu"], ["ann", "#gpu"], ["#gpu", "#ml"]],
        &[["ann", "bob"], ["#1", "ann"], ["##ing", "bob"], ["%C3", "ann"], ["%%x", "cy"]],
        &[["#a", "x"], ["#b", "y"], ["#c", "x"]],
        &[["#rust", "ann"], ["ann", "bob"]],
        &[["#1", "#2"], ["#2", "#3"]],
    ];
    for (rows, separator) in tables.iter().flat_map(|t| [",", "\t", ";", "|", " "].map(|s| (t, s)))
    {
        for (has_header, width) in [(true, 2), (true, 3), (false, 2), (false, 3)] {
            let text = |quote: &str| {
                let line = |fields: [&str; 3]| fields[..width].join(separator) + "\n";
                let header = has_header.then(|| line(["source", "target", "weight"]));
                let rows = rows.iter().map(|[a, b]| line([&format!("{quote}{a}{quote}"), b, "2"]));
                "# Links of this year\n".to_owned()
                    + &header.into_iter().chain(rows).collect::<String>()
            };
            let (found, want) = (relabelled(&text("")), relabelled(&text("\"")));
            assert_eq!(want.edges.len(), rows.len());
            assert_eq!(found.edges, want.edges, "{}", text(""));
            assert!(!found.notes.contains("comment"), "{found:?}");
        }
    }
}

#[test]
fn a_marked_id_may_come_after_the_sample() {
    for id in ["n", ""] {
        let rows: String = (0..3000).map(|at| format!("{id}{at}\t{id}{}\n", at + 1)).collect();
        let graph = relabelled(&format!("{rows}# The rest are tags\n#rust\t{id}7\n{rows}"));
        assert_eq!((graph.edges.len(), graph.shape), (6001, [3002; 2]));
    }
    let tags: String = (0..60_000).map(|at| format!("#t{at},user\n")).collect();
    assert_eq!(relabelled(&tags).edges.len(), 60_000);
}

#[test]
fn marked_ids_in_tables_of_values_and_in_unused_columns() {
    for (text, id) in [
        ("id,f\n#a,1\nb,2\n#c,3\n", Some("id")),
        ("id f\n#a 1\n#b 2\n#c 3\n", Some("id")),
        ("#a,1\nb,2\n#c,3\n", Some("0")),
        ("# id,f\n#a,1\nb,2\n#c,3\n", Some("id")),
        ("#id,f\na,1\nb,2\n#c,3\n", Some("id")),
        (",f\n#a,1\nb,2\n#c,3\n", None),
    ] {
        assert_eq!(values(text, id).unwrap(), (vec![1.0, 2.0, 3.0], String::new()), "{text:?}");
    }
    assert_eq!(read("colour,src,dst\nred,0,1\n#00f,1,2\n").edges.len(), 2);
    assert_says(read_as("source,target\n#a,#b\n", Reading::default()), &["line 2", "--relabel"]);
}

#[test]
fn comments_stay_comments_and_those_like_rows_are_counted() {
    for text in [
        "# Directed graph\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n",
        "#FromNodeId ToNodeId\n0 1\n#two words\n# more\n1 2\n",
        "#user,item\n0,1\n1,2\n",
        "#source,target\n0,1\n#padded,\n1,2\n",
    ] {
        for graph in [read(text), relabelled(text)] {
            assert_eq!((graph.edges.len(), &*graph.notes), (2, ""), "{text:?}");
        }
    }
    for text in ["#source,target\na,b\nb,c\n", "# links\n# my graph\na b\nb c\n"] {
        let graph = relabelled(text);
        assert_eq!((graph.edges.len(), &*graph.notes), (2, ""), "{text:?}");
    }
    for (graph, note) in [
        (read("0 1\n#5 6\n1 2\n# 7 8\n"), "2 lines, such as `# 7 8`, have the table's fields"),
        (relabelled("#5,6\n0,1\n1,2\n"), "1 line, `#5,6`,"),
        (relabelled("#Drug\tGene\nd1\tg1\nd1\tg2\n"), "1 line, `#Drug Gene`,"),
        (relabelled("from,to\na,b\n# of cats,b\nb,c\n"), "1 line, `# of cats,b`,"),
    ] {
        assert!(graph.edges.len() == 2 && graph.notes.contains(note), "{graph:?}");
    }
}

#[test]
fn konect_graphs_are_read_as_they_describe_themselves() {
    let path = "% sym unweighted\n% 2 3 3\n1 2\n2 3\n";
    let mirrored = [(0, 1, 1.0), (1, 0, 1.0), (1, 2, 1.0), (2, 1, 1.0)];
    for graph in [relabelled(path), read_as(gzip(path), relabel()).unwrap()] {
        assert_eq!((&graph.edges[..], &*graph.notes), (&mirrored[..], ""));
    }
    assert_eq!(relabelled("% sym unweighted\n1 2  1082040961\n2 3  1082040962\n").edges, mirrored);
    assert_eq!(relabelled("% asym unweighted\n1 2\n2 3\n").edges, [(0, 1, 1.0), (1, 2, 1.0)]);
    assert_eq!(
        relabelled("% sym multiweighted\n% 2 2 2\n1 2 3 100\n1 2 4 200\n").edges,
        [(0, 1, 3.0), (0, 1, 4.0), (1, 0, 3.0), (1, 0, 4.0)]
    );
    assert_eq!(read("% asym unweighted\n% 1 5 5\n1 2\n").shape, [6, 6]);
    assert!(
        read("% asym unweighted\n% 3 3 3\n1 2\n\n2 3\n").notes.contains("3 edges, but it has 2")
    );
    assert!(read("% asym dynamic\n1 2 +1 5\n1 2 -1 6\n").notes.contains("add and remove"));
}

#[test]
fn a_bipartite_konect_graph_has_two_sets_of_nodes() {
    let text = "% bip unweighted\n% 3 3 2\n1 1\n2 1\n3 2\n";
    let graph = relabelled(text);
    assert_eq!((graph.shape, graph.edges), ([2, 3], vec![(0, 0, 1.0), (1, 0, 1.0), (2, 1, 1.0)]));
    assert_eq!(read(text).shape, [3, 4]);
    let plain = Reading::default();
    assert_eq!(read_as(text, Reading { transpose: true, ..plain }).unwrap().shape, [4, 3]);
    assert_says(read_as(text, Reading { undirected: true, ..plain }), &["bipartite", "--offset"]);
    let apart = Reading { undirected: true, offset: Some([3, 0]), ..relabel() };
    assert_eq!(read_as(text, apart).unwrap().edges.len(), 6);
    assert!(read("% bip unweighted\n1 1\n2 1\n").notes.contains("square"));
}

#[test]
fn ids_that_count_from_one_are_noted() {
    let late_zero = "1 2\n".repeat(100_000) + "2 0\n";
    for (text, is_noted) in [("1 2\n2 3\n", true), ("5 6\n", false), (&late_zero, false)] {
        assert_eq!(read(text).notes.contains("count from 1"), is_noted);
    }
    assert_eq!(relabelled("1 2\n2 3\n").notes, "");
    let three = Reading { nodes: Some(3), ..Reading::default() };
    assert_says(read_as("1 2\n2 3\n", three), &["line 2", "count from 1"]);
}

#[test]
fn usual_headers_name_the_ends_in_any_order() {
    for [source, target] in [
        ["Source", "Destination"],
        [":START_ID", ":END_ID"],
        ["who:START_ID(Person)", ":END_ID(Person)"],
        ["~from", "~to"],
        ["_from", "_to"],
        ["FromNodeId", "ToNodeId"],
        ["fromnodeid", "tonodeid"],
        ["source_id", "target_id"],
        ["SRC_ID", "DST_ID"],
        ["sourceNodeID", "targetNodeID"],
        ["from node", "to node"],
        ["start_node", "end_node"],
        ["u", "v"],
        ["node1", "node2"],
        ["node_1", "node_2"],
    ] {
        let numbers = read(&format!("id,{target},weight:float,{source}\n7,1,2.5,0\n"));
        assert_eq!(numbers.edges, [(0, 1, 2.5)], "{source}");
        assert!(!numbers.notes.contains("is taken"), "{numbers:?}");
        let words = relabelled(&format!("{target},{source}\nb,a\n"));
        assert_eq!((&words.edges[..], &*words.notes), (&[(0, 1, 1.0)][..], ""), "{source}");
    }
    assert_eq!(relabelled("head\trelation\ttail\na\tknows\tb\n").edges, [(0, 1, 1.0)]);
    assert_eq!(read("#,source,target\n1,0,2\n").edges, [(0, 2, 1.0)]);
    assert_eq!(relabelled("node1 node2\nnode3 node4\n").edges.len(), 2);
    assert_eq!(relabelled("u v\nv w\n").edges.len(), 2);
}

#[test]
fn guesses_and_doubts_about_columns_are_noted() {
    for (text, note) in [
        ("id,user_id,item_id\n7,0,1\n", "`user_id` is taken for the source"),
        ("to_user,from_user\n1,0\n", "`from_user` is taken for the source"),
        ("user,item,start,end\n0,1,5,6\n", "`user` is taken for the source"),
        ("a,b,start_time,end_time\n0,1,5,6\n", "`a` is taken for the source"),
        ("tail,head\n0,1\n", "`tail` is taken for the source"),
        ("Source,Target,Type\n0,1,Undirected\n", "--undirected"),
        (":START_ID(Actor),:END_ID(Movie)\n0,1\n", "id space `Actor`"),
    ] {
        let graph = read(text);
        assert!(graph.edges == [(0, 1, 1.0)] && graph.notes.contains(note), "{graph:?}");
    }
}

#[test]
fn a_third_column_of_times_stays_the_weight_with_a_note() {
    for time in [1082040961.0, 1082040961123.0, 1.7e18, 20240131.0, 1999.0] {
        let graph = read(&format!("0 1 {time}\n"));
        assert!(graph.edges == [(0, 1, time)] && graph.notes.contains("--unweighted"), "{graph:?}");
    }
    for text in ["0 1 2000\n1 2 7\n", "src dst weight\n0 1 1082040961\n"] {
        assert_eq!(read(text).notes, "");
    }
}

#[test]
fn pandas_numbers_its_columns() {
    for (text, want, note) in [
        ("0,1\n1.5,2.5\n", &[1.5, 2.5][..], "a header"),
        ("0,1\n3,2.0\n4,nan\n", &[3.0, 2.0, 4.0, f64::NAN], "a header"),
        ("0\n1.5\n2.0\n", &[1.5, 2.0], "a header"),
        ("0,1\n3,4\n", &[0.0, 1.0, 3.0, 4.0], "a row"),
        ("0\n0.5\n1\n", &[0.0, 0.5, 1.0], ""),
    ] {
        let (found, notes) = values(text, None).unwrap();
        assert_eq!(format!("{found:?}"), format!("{want:?}"));
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{text:?}: {notes}");
    }
    let graph = read("0,1,2\n1,2,0.5\n");
    assert!(graph.edges.len() == 2 && graph.notes.contains("pandas"), "{graph:?}");
}

#[test]
fn features_without_rows_are_called_empty() {
    for (text, id) in [("", None), ("# nothing\n\n", None), ("a,b\n", None), ("id,f\n", Some("id"))]
    {
        assert_says(values(text, id), &["x.csv", "empty"]);
    }
}

#[test]
fn ogb_edges_are_noted_as_one_way() {
    let rig = Rig::new();
    let notes = |data_set: &str, path: &str, undirected| {
        let raw = rig.path(data_set).join("raw");
        std::fs::create_dir_all(&raw).unwrap();
        for (name, text) in
            [("edge", "0,1\n0,1\n"), ("num-node-list", "2\n2\n"), ("num-edge-list", "1\n1\n")]
        {
            std::fs::write(raw.join(format!("{name}.csv.gz")), gzip(text)).unwrap();
        }
        let keys =
            Keys { reading: Reading { undirected, ..Reading::default() }, ..Keys::default() };
        let opened = input::open(&rig.path(data_set).join(path), &keys, &rig.disk);
        import(&rig, opened.unwrap()).unwrap().notes
    };
    for path in ["", "raw", "raw/edge.csv.gz"] {
        assert!(notes("ogbn_products", path, false).contains("--undirected"));
    }
    assert_eq!(notes("ogbn_products", "", true) + &notes("ogbn_arxiv", "", false), "");
    assert!(notes("ogbg_molhiv", "raw/edge.csv.gz", true).contains("2 graphs"));
}

#[test]
fn other_formats_are_named() {
    for (text, name) in [
        ("c roads\np sp 3 2\na 1 2 7\na 2 3 9\n", "DIMACS"),
        ("p edge 3 2\ne 1 2\ne 2 3\n", "DIMACS"),
        ("+1 1:0.5 3:1\n-1 2:0.25\n", "LIBSVM"),
        ("3 qid:1 1:1 2:0 # doc\n", "LIBSVM"),
        ("% a path\n3 2\n2\n1 3\n2\n", "METIS"),
        ("*Vertices 2\n1 \"a\"\n2 \"b\"\n*Edges\n1 2\n", "Pajek"),
        ("Creator \"igraph\"\nVersion 1\ngraph\n[\n node [ id 0 ]\n]\n", "GML"),
        ("<?xml version='1.0'?>\n<graphml xmlns=\"x\">\n", "GraphML"),
        ("<?xml version='1.0'?>\n<gexf version=\"1.2\">\n", "GEXF"),
        ("strict digraph G {\na -> b;\n}\n", "DOT"),
        ("{\"src\": 0, \"dst\": 1}\n", "JSON"),
        ("[[0, 1], [1, 2]]", "JSON"),
        ("Title  KEY\n 3 1 1 1\nRUA 2 2 2 0\n(16I5) (16I5) (5E16.8)\n", "Harwell-Boeing"),
        ("ARROW1\0\0", "Arrow"),
    ] {
        for reading in [Reading::default(), relabel()] {
            assert_says(read_as(text, reading), &["edges.txt", name]);
        }
        assert_says(read_as(gzip(text), Reading::default()), &[name]);
        assert_says(values(text, None), &[name]);
    }
    assert_says(read_as(b"\x80\x04\x95\x05\0\0", Reading::default()), &["pickle"]);
    for text in ["graph theory\ntheory graph\n", "3 3\n2 3\n1 3\n1 2\n", "1 2:30\n2 2:30\n"] {
        assert_eq!(relabelled(text).edges.len(), text.lines().count());
    }
}
