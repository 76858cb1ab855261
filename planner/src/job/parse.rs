//! Reads a plan. The tables are walked by hand so that every error can point at its line, and so
//! that the keys a table accepts are exactly those that are asked for.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IntoDeserializer};
use spmill_matrix::{nearest, unknown};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{origin::Source, *};

/// Parses the plan that was read from `file`. Paths in it are relative to that file.
pub fn from_toml(text: &str, file: &Path) -> Result<Job, JobError> {
    let folder = file.parent().unwrap_or(Path::new(""));
    let source = Source { file: file.into(), text: text.into() };
    match read(text, folder) {
        Ok(job) => Ok(Job { origin: Origin::from(source), ..job }),
        Err((span, problem)) => Err(JobError(source.point_at(span, &problem))),
    }
}

/// A plan that has never been text. An error quotes the key and the value that it is about.
pub fn from_table(plan: &toml::Table) -> Result<Job, JobError> {
    let text = plan.to_string();
    read(&text, Path::new("")).map_err(|(span, problem)| {
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        JobError(format!("{}: {problem}", text[start..].lines().next().unwrap_or("")))
    })
}

fn read(text: &str, folder: &Path) -> Result<Job, Fault> {
    let entries = DeTable::parse(text).map_err(|error| fault(&error))?.into_inner();
    Table { span: 0..0, entries, asked: Vec::new(), folder }.read(job)
}

pub(super) type Fault = (Range<usize>, String);
type Value<'a> = Spanned<DeValue<'a>>;

fn fault(error: &toml::de::Error) -> Fault {
    (error.span().unwrap_or(0..0), error.message().into())
}

fn job(table: &mut Table<'_>) -> Result<Job, Fault> {
    if let Some(version) = table.get::<Spanned<u32>>("version")?.filter(|v| *v.get_ref() != VERSION)
    {
        let problem = format!("this spmill reads plans of version {VERSION}, not {version}");
        return Err((version.span(), problem));
    }
    let mut job = Job {
        resources: table.table("resources", resources)?.unwrap_or_default(),
        chunks: table.table("chunks", chunks)?.unwrap_or_default(),
        inputs: table.table("inputs", inputs)?.unwrap_or_default(),
        ..Job::default()
    };
    if let Some(steps) = table.take("step") {
        let span = steps.span();
        let DeValue::Array(steps) = steps.into_inner() else {
            return Err((span, "each step begins with `[[step]]`, in double brackets".into()));
        };
        for value in steps {
            job.steps.push(table.child(value)?.read(step)?);
        }
    }
    Ok(job)
}

fn resources(table: &mut Table<'_>) -> Result<Resources, Fault> {
    Ok(Resources {
        memory: table.get("memory")?,
        page_cache: table.get("page_cache")?,
        device: table.get("device")?,
        device_memory: table.get("device_memory")?,
        link_rate: table.get("link_rate")?.map(|resources::Rate(rate)| rate),
        streams: table.get("streams")?,
        threads: table.get("threads")?,
        scratch: table.path("scratch")?,
    })
}

fn chunks(table: &mut Table<'_>) -> Result<Chunks, Fault> {
    let mut count = |key| Ok(table.get(key)?.map(std::num::NonZeroU64::get));
    Ok(Chunks { rows: count("rows")?, columns: count("columns")?, inner: count("inner")? })
}

fn inputs(table: &mut Table<'_>) -> Result<BTreeMap<String, Input>, Fault> {
    let named = std::mem::take(&mut table.entries).into_iter().map(|(name, value)| {
        let input = match value.get_ref() {
            DeValue::String(path) => Input::new(table.folder.join(&**path)),
            _ => table.child(value)?.read(input::parse)?,
        };
        Ok((name.into_inner().into_owned(), input))
    });
    named.collect()
}

fn step(table: &mut Table<'_>) -> Result<Step, Fault> {
    let (name, op) = (table.need("name")?, table.need::<Spanned<String>>("op")?);
    let (output, dtype) = (table.path("output")?, table.get("dtype")?);
    let (format, chunks) =
        (table.get("format")?, table.table("chunks", chunks)?.unwrap_or_default());
    let op = match op.get_ref().as_str() {
        "matmul" => Op::Matmul(Matmul {
            reduce: table.get("reduce")?,
            arg_output: table.path("arg_output")?,
            rows: table.get("rows")?,
            a: table.operand("a")?,
            b: table.operand("b")?,
        }),
        "propagate" => Op::Propagate(Propagate {
            recipe: table.get("recipe")?,
            norm: table.get("norm")?,
            self_loops: table.get("self_loops")?,
            keep: table.get("keep")?,
            teleport: table.get("teleport")?,
            clamp: table.get("clamp")?,
            fixed: table.get("fixed")?,
            weights: table.get("weights")?,
            rows: table.get("rows")?,
            graph: table.operand("graph")?,
            x: table.operand("x")?,
            hops: table.need("hops")?,
        }),
        "add" => Add::new(table.operand("a")?, table.operand("b")?).into(),
        "mul" => Mul::new(table.operand("a")?, table.operand("b")?).into(),
        "map" => map::parse(table)?.into(),
        "select" => Op::Select(Select {
            rows: table.get("rows")?,
            columns: table.get("columns")?,
            x: table.operand("x")?,
        }),
        "scatter" => Op::Scatter(Scatter {
            rows: table.get("rows")?,
            size: table.get("size")?,
            classes: table.get("classes")?,
            x: table.operand("x")?,
        }),
        "concat" => {
            let parts = table.needed("parts")?;
            let span = parts.span();
            let DeValue::Array(parts) = parts.into_inner() else {
                return Err((span, "expected a list, such as [\"a\", \"b\"]".into()));
            };
            let parts = parts.into_iter().map(|part| table.operand_from(part));
            Op::Concat(Concat {
                parts: parts.collect::<Result<_, _>>()?,
                axis: table.need("axis")?,
            })
        }
        "convert" => Op::Convert(Convert { codec: table.get("codec")?, x: table.operand("x")? }),
        "generate" => Op::Generate(Generate {
            nodes: table.get("nodes")?,
            edges: table.get("edges")?,
            shape: table.get("shape")?,
            seed: table.get("seed")?,
            kind: table.need("kind")?,
        }),
        "gradient" => Op::Gradient(Gradient {
            reduce: table.get("reduce")?,
            arg: table.take("arg").map(|arg| table.operand_from(arg)).transpose()?,
            of: table.need("of")?,
            wrt: table.need("wrt")?,
            a: table.operand("a")?,
            b: table.operand("b")?,
            upstream: table.operand("upstream")?,
        }),
        other => return Err((op.span(), unknown("op", other, Op::NAMES))),
    };
    Ok(Step { name, op, output, dtype, format, chunks })
}

fn view(table: &mut Table<'_>) -> Result<Operand, Fault> {
    let (transpose, norm, loops) =
        (table.get("transpose")?, table.get("norm")?, table.get("self_loops")?);
    let mut view = table.need::<Operand>("from")?.transpose(transpose.unwrap_or(false));
    (view.norm, view.self_loops) = (norm, loops);
    Ok(view)
}

fn parse<'a, T: Deserialize<'a>>(value: Value<'a>) -> Result<T, Fault> {
    let span = value.span();
    T::deserialize(value.into_deserializer()).map_err(|error| (span, fault(&error).1))
}

/// A table whose keys are taken one by one. Any that are left over are unknown.
pub(super) struct Table<'a> {
    span: Range<usize>,
    entries: DeTable<'a>,
    asked: Vec<&'static str>,
    pub folder: &'a Path,
}

impl<'a> Table<'a> {
    fn child(&self, value: Value<'a>) -> Result<Self, Fault> {
        let (span, folder) = (value.span(), self.folder);
        match value.into_inner() {
            DeValue::Table(entries) => Ok(Self { span, entries, asked: Vec::new(), folder }),
            other => Err((span, format!("expected a table, not this {}", other.type_str()))),
        }
    }

    fn read<T>(mut self, fields: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        let value = fields(&mut self)?;
        match self.entries.keys().min_by_key(|key| key.span().start) {
            Some(key) => Err((key.span(), unknown("key", key.get_ref(), &self.asked))),
            None => Ok(value),
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Value<'a>> {
        self.asked.push(key);
        self.entries.remove(key)
    }

    pub fn get<T: Deserialize<'a>>(&mut self, key: &'static str) -> Result<Option<T>, Fault> {
        self.take(key).map(parse).transpose()
    }

    pub fn need<T: Deserialize<'a>>(&mut self, key: &'static str) -> Result<T, Fault> {
        self.needed(key).and_then(parse)
    }

    fn operand(&mut self, key: &'static str) -> Result<Operand, Fault> {
        self.needed(key).and_then(|value| self.operand_from(value))
    }

    /// A name, or the table of a view.
    fn operand_from(&self, value: Value<'a>) -> Result<Operand, Fault> {
        if value.get_ref().is_table() { self.child(value)?.read(view) } else { parse(value) }
    }

    /// A key that is missing has most often been mistyped, and then that is the place to show.
    fn needed(&mut self, key: &'static str) -> Result<Value<'a>, Fault> {
        self.take(key).ok_or_else(|| {
            match self.entries.keys().find(|found| nearest(found.get_ref(), [key]).is_some()) {
                Some(found) => (found.span(), unknown("key", found.get_ref(), &[key])),
                None => (self.span.clone(), format!("this needs the key `{key}`")),
            }
        })
    }

    fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, Fault> {
        Ok(self.get::<PathBuf>(key)?.map(|path| self.folder.join(path)))
    }

    fn table<T>(
        &mut self,
        key: &'static str,
        fields: impl Fn(&mut Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.take(key).map(|value| self.child(value)?.read(fields)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use spmill_matrix::{Bytes, Distribution, Dtype, Norm, Reduce};

    use super::*;

    fn error(text: &str) -> String {
        from_toml(text, Path::new("plan.toml")).unwrap_err().to_string()
    }

    #[test]
    fn a_printed_job_reads_back() {
        let matmul = Matmul::new("graph", "x").reduce(Reduce::Max).arg_output("a \"b\".npy");
        let propagate =
            Propagate::new("graph", "y", 3).norm(Norm::Row).keep("0,2-3".parse().unwrap());
        let gradient = Gradient::new(Forward::Matmul, Side::B, ["graph", "x"], "y");
        let job = Job::new()
            .resources(Resources::new().memory(Bytes::mib(1536)).device(Device::CudaAt(1)))
            .chunks(Chunks::new().rows(8))
            .input("graph", Input::new("edges.txt").undirected(true).nodes(9))
            .step(Step::new("x", Generate::new(Distribution::Normal).shape([9, 2])))
            .step(Step::new("y", matmul).chunks(Chunks::new().inner(2)).dtype(Dtype::F16))
            .step(Step::new("dx", gradient.reduce(Reduce::Max).arg("y.arg")))
            .step(Step::new("hops", propagate).output("out"));
        assert_eq!(from_toml(&to_toml(&job).unwrap(), Path::new("plan.toml")).unwrap(), job);
    }

    #[test]
    fn paths_are_relative_to_the_plan() {
        let text = "\u{feff}[inputs]\r\nx = 'x.npy'\r\ny = { path = '/y.npy' }\r\n";
        let job = from_toml(text, Path::new("plans/a.toml")).unwrap();
        assert_eq!(job.inputs["x"].path, Path::new("plans/x.npy"));
        assert_eq!(job.inputs["y"].path, Path::new("/y.npy"));
    }

    #[test]
    fn errors_point_at_their_line() {
        let step = "[[step]]\nname = 'y'\nop = 'matmul'\na = 'g'\nb = 'x'\n";
        assert_eq!(
            error(&format!("{step}redcue = 'max'")),
            "plan.toml:6:1: unknown key `redcue`; did you mean `reduce`?\n    \
             6 | redcue = 'max'\n      | ^^^^^^"
        );
        for (text, expected) in [
            (
                &*format!("{step}reduce = 'maximum'"),
                ":6:10: unknown reduction `maximum`; did you mean `max`",
            ),
            (&*format!("{step}hops = 2"), ":6:1: unknown key `hops`"),
            (
                "[[step]]\nname = 'y'\nop = 'propagate'\ngraph = 'g'\nx = 'x'\nhop = 2",
                ":6:1: unknown key `hop`; did you mean `hops`",
            ),
            ("[[step]]\nname = 'y'\nop = 'matmul'", ":1:1: this needs the key `a`"),
            ("[resources]\nmemory = 'lots'", ":2:10: `lots` is not a size"),
            ("[chunks]\nrows = 0", ":2:8: invalid value"),
            ("[[steps]]", ":1:3: unknown key `steps`; did you mean `step`"),
            ("version = 2", ":1:11: this spmill reads plans of version 1, not 2"),
            ("é = ", ":1:"),
        ] {
            assert!(error(text).contains(expected), "{}", error(text));
        }
    }
}
