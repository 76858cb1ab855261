//! Ids from the inputs of a job to its results.

use std::fmt::Write;

use crate::{
    public_data::data,
    support::{Array, Sandbox},
};

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn relabelling_saves_its_map_beside_the_output() {
    let sandbox = Sandbox::new();
    sandbox.write("e.txt", "cy ann\n=1+1 cy\n").write("x.txt", "1\n10\n100\n");
    sandbox.run("matmul e.txt x.txt -o y.csv --relabel");
    assert_eq!(text(&sandbox, "y.csv.ids.csv"), "id\n'=1+1\nann\ncy\n");
    assert_eq!(text(&sandbox, "y.csv"), "id,matmul_0\n'=1+1,0.0\nann,100.0\ncy,1.0\n");

    let pairs = Array::new("<i8", &[3, 2], [1e15, -5.0, 7.0, 1e15, 7.0, 7.0]);
    sandbox
        .write("e.npy", pairs.to_npy())
        .run("propagate e.npy x.txt -o out --hops 1 --relabel --norm none --self-loops keep");
    assert_eq!(text(&sandbox, "out/ids.csv"), "id\n-5\n7\n1000000000000000\n");
    assert_eq!(sandbox.array("out/hop_1.npy").values, [100.0, 10.0, 10.0]);

    sandbox.write("likes.txt", "bob tea\nann tea\nann gin\ncy gin\n");
    sandbox.run("export likes.txt -o likes.npy --relabel --shape 2,3");
    assert_eq!(sandbox.array("likes.npy").values, [1.0, 0.0, 1.0, 1.0, 1.0, 0.0]);
    assert_eq!(text(&sandbox, "likes.npy.target_ids.csv"), "id\ngin\ntea\n");

    sandbox.write("short.txt", "1\n10\n");
    sandbox
        .spmill("matmul e.txt short.txt -o z.npy --relabel")
        .fails(&["3 distinct ids", "2 nodes"]);
}

#[test]
fn results_carry_the_ids_of_their_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("users.csv", "name,age\ncy,1\n\"Ann, B\",10\nbob,100\n");
    sandbox.write("items.csv", "sku\n20\n10\n").write("pick.txt", "2\n0\n");
    sandbox.write("knows.csv", "from,to\ncy,bob\nbob,\"Ann, B\"\nzed,cy\n");
    sandbox.write("buys.csv", "who,what\nbob,10\ncy,10\n\"Ann, B\",20\n");
    let plan = r#"version = 1
        [inputs]
        users = { path = "users.csv", id = "name" }
        items = { path = "items.csv", id = "sku" }
        knows = { path = "knows.csv", source_ids = "users", target_ids = "users", unknown = "drop" }
        buys = { path = "buys.csv", source_ids = "users", target_ids = "items" }
        pick = "pick.txt"
        [[step]]
        name = "hop"
        op = "propagate"
        graph = "knows"
        x = "users"
        hops = 1
        norm = "none"
        [[step]]
        name = "twice"
        op = "map"
        expr = "2 * hop"
        [[step]]
        name = "both"
        op = "concat"
        parts = ["users", "twice"]
        axis = "columns"
        output = "both.csv"
        [[step]]
        name = "some"
        op = "select"
        x = "users"
        rows = "pick"
        output = "some.csv"
        [[step]]
        name = "sold"
        op = "matmul"
        a = "buys"
        b = "users"
        output = "sold.csv"
        [[step]]
        name = "back"
        op = "matmul"
        a = { from = "buys", transpose = true }
        b = "sold"
        rows = "1:3"
        output = "back.csv""#;
    let said = sandbox.write("plan.toml", plan).run("run plan.toml").err;
    assert!(said.contains("1 of 3 edges"), "{said}");
    assert_eq!(
        text(&sandbox, "both.csv"),
        "name,both_0,both_1\ncy,1.0,2.0\n\"Ann, B\",10.0,220.0\nbob,100.0,202.0\n"
    );
    assert_eq!(text(&sandbox, "some.csv"), "name,some_0\nbob,100\ncy,1\n");
    assert_eq!(text(&sandbox, "sold.csv"), "sku,sold_0\n20,10.0\n10,101.0\n");
    assert_eq!(text(&sandbox, "back.csv"), "name,back_0\n\"Ann, B\",10.0\nbob,101.0\n");

    let failing = |from: &str, to: &str, words: &[&str]| {
        sandbox
            .write("plan.toml", plan.replace(from, to))
            .spmill("run plan.toml --overwrite")
            .fails(words);
    };
    failing(", unknown = \"drop\"", "", &["knows.csv", "line 4", "`zed`", "users.csv"]);
    failing("target_ids = \"items\"", "target_ids = \"item\"", &["did you mean `items`"]);
    failing(", id = \"sku\"", "", &["items.csv", "`id`"]);
}

#[test]
fn two_million_ids_keep_a_tight_budget() {
    let (sandbox, mut edges) = (Sandbox::new(), String::new());
    (0..1_000_000u64)
        .for_each(|at| writeln!(edges, "user-{},item-{at}", at * 7919 % 1_000_000).unwrap());
    sandbox.write("e.csv", edges).run_within("import e.csv -o g.spm --relabel", 32);
    let map = text(&sandbox, "g.spm.ids.csv");
    assert!(map.lines().count() == 2_000_001 && map.lines().skip(1).is_sorted());

    // Each user's number is its feature, so each item gets that of its one user.
    let mut features = String::from("id,f\n");
    (0..1_000_000).for_each(|at| writeln!(features, "user-{at},{at}\nitem-{at},0").unwrap());
    sandbox.write("x.csv", features).write("some.csv", "id\nitem-999999\nitem-5\n");
    sandbox.run_within("matmul g.spm x.csv --id id --rows some.csv --rows-id id -o y.csv", 32);
    assert_eq!(text(&sandbox, "y.csv"), "id,matmul_0\nitem-999999,992081.0\nitem-5,39595.0\n");
}

#[test]
fn users_by_items_need_no_shape() {
    let sandbox = Sandbox::new();
    sandbox.write("r.csv", "item,stars,user\n7,5,bob\n9,3,7\n7,1,7\n8,2,bob\n");
    sandbox.run("import --relabel=separate r.csv --row user --col item --weight stars -o r.spm");
    sandbox.run("export r.spm -o r.npy");
    assert_eq!(sandbox.array("r.npy"), Array::f32(&[2, 3], [1.0, 0.0, 3.0, 5.0, 2.0, 0.0]));
    assert_eq!(text(&sandbox, "r.spm.target_ids.csv"), "id\n7\nbob\n");
    assert!(sandbox.run("info r.spm").out.contains("rows and columns"));
    sandbox.run("import --relabel r.csv --row user --col item -o square.spm");

    sandbox.write("more.csv", "user,item,stars\nann,9,4\nbob,6,1\n");
    sandbox.run("import r.spm more.csv --row user --col item --weight stars -o next.spm");
    sandbox.run("export next.spm -o next.csv --with-ids");
    let edges = "7,7,1.0\n9,7,3.0\n7,bob,5.0\n8,bob,2.0\n6,bob,1.0\n9,ann,4.0\n";
    assert_eq!(text(&sandbox, "next.csv"), format!("source,target,weight\n{edges}"));

    sandbox
        .write("x.txt", "1\n2\n")
        .spmill("matmul r.spm x.txt -o y.npy")
        .fails(&["rows of edges are their targets"]);
    sandbox
        .spmill("import r.csv --relabel=separate --undirected -o u.spm")
        .fails(&["--relabel=separate"]);
}

#[test]
fn ids_may_count_from_one() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e.txt", "1 2\n2 3\n")
        .write("e.npy", Array::new("<i8", &[3, 2], [1.0, 2.0, 2.0, 3.0, 3.0, 3.0]).to_npy());
    sandbox.write("x.txt", "1\n10\n100\n");
    assert!(!sandbox.run("matmul e.txt x.txt --first-id 1 -o y.npy").err.contains("seem"));
    assert_eq!(sandbox.array("y.npy").values, [0.0, 1.0, 10.0]);
    sandbox.run("matmul e.npy x.txt --first-id 1 -o z.npy");
    assert_eq!(sandbox.array("z.npy").values, [0.0, 1.0, 110.0]);
    sandbox.spmill("import e.txt --first-id 2 -o g.spm").fails(&["line 1", "below the first id"]);
    sandbox.spmill("import e.npy --first-id 2 -o g.spm").fails(&["[0, 0]", "below the first id"]);
    sandbox
        .spmill("import e.txt --first-id 1 --nodes 2 -o g.spm")
        .fails(&["line 2", "the 2 nodes"]);
}

#[test]
fn adjacency_lists_have_a_row_on_each_line() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.txt", "# users\n0 3 1\n\n1,0\n2\n")
        .run("export a.txt --kind adjacency -o a.npy");
    let values = [0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(sandbox.array("a.npy"), Array::f32(&[3, 4], values));
    sandbox.write("x.txt", "1\n2\n3\n4\n").run("matmul a.txt x.txt --kind adjacency -o y.npy");
    assert_eq!(sandbox.array("y.npy").values, [6.0, 1.0, 0.0]);
    sandbox
        .spmill("export a.txt --kind adjacency --nodes 3 -o b.npy")
        .fails(&["line 2", "the column `3`"]);

    sandbox.write("w.txt", "bob tea gin\nann\ncy gin\n");
    sandbox.run("export w.txt --kind adjacency --relabel=separate -o w.npy");
    assert_eq!(sandbox.array("w.npy"), Array::f32(&[3, 2], [0.0, 0.0, 1.0, 1.0, 1.0, 0.0]));

    let hub = String::from_iter((0..100_000).map(|column| format!(" {column}")));
    sandbox.write("hub.txt", format!("1{hub}\n0 5"));
    let info = sandbox.run("info hub.txt --kind adjacency").out;
    assert!(info.contains("2 x 100000") && info.contains("100001"), "{info}");

    let Some(books) = data("graphs/amazon-book.txt.gz") else { return };
    let info = sandbox.run(&format!("info {} --kind adjacency", books.display())).out;
    assert!(info.contains("52643 x 91599") && info.contains("603378"), "{info}");
}

#[test]
fn labels_may_be_words() {
    let sandbox = Sandbox::new();
    sandbox.write("y.csv", "id,label\na,dog\nb,\nc,cat\nd,dog\n");
    let plan = "inputs.y = { path = 'y.csv', id = 'id' }\n[[step]]\nname = 'hot'\nop = 'scatter'\nx = 'y'\n\
                classes = 2\noutput = 'hot.csv'";
    assert!(sandbox.write("p.toml", plan).run("run p.toml").err.contains("`cat`, `dog`"));
    assert_eq!(
        text(&sandbox, "hot.csv"),
        "id,hot_0,hot_1\na,0.0,1.0\nb,0.0,0.0\nc,1.0,0.0\nd,0.0,1.0\n"
    );
    sandbox
        .write("p.toml", plan.replace("= 2", "= 1"))
        .spmill("run p.toml --update")
        .fails(&["row 0", "1 classes"]);
}
