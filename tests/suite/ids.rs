//! Ids from the inputs of a job to its results.

use std::fmt::Write;

use crate::support::{Array, Sandbox};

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
    failing(
        "source_ids = \"users\", target_ids = \"users\", unknown = \"drop\"",
        "relabel = true",
        &["sorted order", "source_ids"],
    );
}

#[test]
fn two_million_ids_keep_a_tight_budget() {
    let (sandbox, mut edges) = (Sandbox::new(), String::new());
    (0..1_000_000u64)
        .for_each(|at| writeln!(edges, "user-{},item-{at}", at * 7919 % 1_000_000).unwrap());
    sandbox.write("e.csv", edges).run_within("import e.csv -o g.spm --relabel", 32);
    let map = text(&sandbox, "g.spm.ids.csv");
    assert!(map.lines().count() == 2_000_001 && map.lines().skip(1).is_sorted());
}
