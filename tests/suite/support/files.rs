//! Arrays and sparse matrices, in memory and as NumPy and SciPy save them.

use std::io::Write;

use bytemuck::{cast_slice, pod_collect_to_vec};
use half::f16;

/// An array of any of the types that the program reads or writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// NumPy's code, such as `<f4`.
    pub descr: String,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    /// `values` are rounded to the type.
    pub fn new(descr: &str, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let array =
            Self { descr: descr.into(), shape: shape.into(), values: values.into_iter().collect() };
        assert_eq!(array.values.len(), shape.iter().product::<usize>());
        Self::from_npy(&array.to_npy())
    }

    pub fn f32(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        Self::new("<f4", shape, values)
    }

    pub fn header(descr: &str, fortran: bool, shape: &[usize]) -> Vec<u8> {
        let axes: String = shape.iter().map(|axis| format!("{axis},")).collect();
        let order = if fortran { "True" } else { "False" };
        let text = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({axes})}}");
        [b"\x93NUMPY\x01\x00\x76\x00", format!("{text:117}\n").as_bytes()].concat()
    }

    pub fn to_npy(&self) -> Vec<u8> {
        let mut bytes = Self::header(&self.descr, false, &self.shape);
        for &value in &self.values {
            match &*self.descr {
                "<f2" => bytes.extend(f16::from_f64(value).to_le_bytes()),
                "<f4" => bytes.extend((value as f32).to_le_bytes()),
                "<f8" => bytes.extend(value.to_le_bytes()),
                "<i8" => bytes.extend((value as i64).to_le_bytes()),
                "<i2" => bytes.extend((value as i16).to_le_bytes()),
                "|u1" | "|b1" => bytes.push(value as u8),
                other => panic!("{other}"),
            }
        }
        bytes
    }

    pub fn from_npy(bytes: &[u8]) -> Self {
        let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
        let header = str::from_utf8(header).unwrap();
        assert!(header.contains("'fortran_order': False"));
        let descr = header.split('\'').nth(3).unwrap();
        let axes = header.split(['(', ')']).nth(1).unwrap().split(',');
        let shape: Vec<usize> = axes.filter_map(|axis| axis.trim().parse().ok()).collect();
        let values: Vec<f64> = match descr {
            "<f2" => pod_collect_to_vec(data).into_iter().map(f16::to_f64).collect(),
            "<f4" => pod_collect_to_vec::<_, f32>(data).into_iter().map(f64::from).collect(),
            "<f8" => pod_collect_to_vec(data),
            "<i2" => pod_collect_to_vec::<_, i16>(data).into_iter().map(f64::from).collect(),
            "|u1" | "|b1" => data.iter().copied().map(f64::from).collect(),
            "<i8" => {
                pod_collect_to_vec::<_, i64>(data).into_iter().map(|value| value as f64).collect()
            }
            other => panic!("{other}"),
        };
        assert_eq!(values.len(), shape.iter().product::<usize>(), "{header}");
        Self { descr: descr.into(), shape, values }
    }
}

/// A sparse matrix: each row's columns and weights, in order.
#[derive(Clone, Debug)]
pub struct Sparse {
    pub rows: Vec<Vec<(u32, f64)>>,
    pub columns: usize,
}

impl Sparse {
    pub fn new(columns: usize, rows: &[&[(u32, f64)]]) -> Self {
        Self { columns, rows: rows.iter().map(|row| row.to_vec()).collect() }
    }

    /// The offsets, the columns and the weights.
    pub fn csr(&self) -> (Vec<u64>, Vec<u32>, Vec<f64>) {
        let ends = self.rows.iter().scan(0, |end, row| {
            *end += row.len() as u64;
            Some(*end)
        });
        let (columns, weights) = self.rows.iter().flatten().copied().unzip();
        ([0].into_iter().chain(ends).collect(), columns, weights)
    }

    /// As `scipy.sparse.save_npz` writes it.
    pub fn to_npz(&self) -> Vec<u8> {
        let (offsets, columns, weights) = self.csr();
        let member = |descr, shape: &[usize], data: &[u8]| {
            [&Array::header(descr, false, shape), data].concat()
        };
        let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
        for (name, bytes) in [
            ("indices.npy", member("<i4", &[columns.len()], cast_slice(&columns))),
            ("indptr.npy", member("<i8", &[offsets.len()], cast_slice(&offsets))),
            ("format.npy", member("|S3", &[], b"csr")),
            ("shape.npy", member("<i8", &[2], cast_slice(&[self.rows.len(), self.columns]))),
            ("data.npy", member("<f8", &[weights.len()], cast_slice(&weights))),
        ] {
            let (mut entry, config) = archive.new_file(name).start().unwrap();
            let mut writer = config.wrap(&mut entry);
            writer.write_all(&bytes).unwrap();
            let (_, descriptor) = writer.finish().unwrap();
            entry.finish(descriptor).unwrap();
        }
        archive.finish().unwrap()
    }
}
