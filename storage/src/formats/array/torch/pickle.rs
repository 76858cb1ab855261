//! Reads a Python pickle as plain data. A call is recorded with its arguments and is never made, and
//! no name is ever looked up.

use std::collections::HashMap;

/// The most instructions in a pickle. Each makes at most one item, so this bounds the memory too. A
/// tensor takes about 30.
pub(super) const MAX_INSTRUCTIONS: usize = 400_000;

/// The index of an item in its [`Pickle`]. Items may refer to each other in circles.
pub(super) type ItemId = usize;

#[derive(Debug)]
pub(super) enum Item<'p> {
    Integer(i64),
    Truth(bool),
    Text(&'p [u8]),
    /// The module and the name of a class or a function.
    Name(&'p [u8], &'p [u8]),
    /// A reference to something outside the pickle, which the item describes.
    External(ItemId),
    Object(Box<Object>),
    /// Any other value, such as `None` or a float.
    Other,
}

/// A tuple, a list, a dict, or what a call would have returned.
#[derive(Debug, Default)]
pub(super) struct Object {
    /// What is called, and the tuple of its arguments.
    pub call: Option<[ItemId; 2]>,
    pub members: Vec<ItemId>,
    pub entries: Vec<[ItemId; 2]>,
    /// The attributes that it is given once it is made.
    pub state: Option<ItemId>,
}

pub(super) struct Pickle<'p> {
    items: Vec<Item<'p>>,
    pub root: ItemId,
}

type Parsed<T> = Result<T, String>;

impl<'p> Pickle<'p> {
    /// Reads protocols 2 to 5. An error says what is wrong, and at which byte.
    pub fn parse(bytes: &'p [u8]) -> Parsed<Self> {
        let (items, stack, marks, memo) = Default::default();
        let mut machine = Machine { rest: bytes, items, stack, marks, memo };
        for _ in 0..MAX_INSTRUCTIONS {
            let at = bytes.len() - machine.rest.len();
            if let Some(root) =
                machine.step().map_err(|problem| format!("at byte {at}, {problem}"))?
            {
                return Ok(Self { items: machine.items, root });
            }
        }
        Err(format!("it is past the limit of {MAX_INSTRUCTIONS} instructions"))
    }

    pub fn item(&self, id: ItemId) -> &Item<'p> {
        &self.items[id]
    }

    pub fn object(&self, id: ItemId) -> Option<&Object> {
        if let Item::Object(object) = self.item(id) { Some(object) } else { None }
    }

    /// The members of a tuple or a list. Anything else has none.
    pub fn members(&self, id: ItemId) -> &[ItemId] {
        self.object(id).map_or(&[], |object| &object.members)
    }

    pub fn text(&self, id: ItemId) -> Option<&'p [u8]> {
        if let Item::Text(text) = *self.item(id) { Some(text) } else { None }
    }

    pub fn natural(&self, id: ItemId) -> Option<u64> {
        if let Item::Integer(value) = *self.item(id) { value.try_into().ok() } else { None }
    }

    /// The name of a class or a function in the package `torch`, without its module.
    pub fn torch_name(&self, id: ItemId) -> Option<&'p [u8]> {
        let Item::Name(module, name) = *self.item(id) else { return None };
        (module == b"torch" || module.starts_with(b"torch.")).then_some(name)
    }
}

/// The stack machine whose program a pickle is.
struct Machine<'p> {
    rest: &'p [u8],
    items: Vec<Item<'p>>,
    stack: Vec<ItemId>,
    /// The heights of the stack at which unfinished sequences begin.
    marks: Vec<usize>,
    memo: HashMap<u64, ItemId>,
}

impl<'p> Machine<'p> {
    /// Follows one instruction, and returns the result if it was the last. The comments give the
    /// names that Python's `pickletools` has for them.
    fn step(&mut self) -> Parsed<Option<ItemId>> {
        let code = self.take(1)?[0];
        match code {
            // STOP
            b'.' => return self.pop().map(Some),
            // PROTO, FRAME
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            // MARK, POP, POP_MARK, DUP
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_marked()?),
            b'2' => self.stack.push(self.top()?),
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let number = match code {
                    0x94 => self.memo.len() as u64,
                    _ => self.unsigned(if code == b'q' { 1 } else { 4 })?,
                };
                self.memo.insert(number, self.top()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let number = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&number).ok_or("it recalls what it never noted")?);
            }
            // APPEND, APPENDS, ADDITEMS
            b'a' | b'e' | 0x90 => {
                let members = if code == b'a' { self.pop_some(1)? } else { self.pop_marked()? };
                self.top_object()?.members.extend(members);
            }
            // SETITEM, SETITEMS
            b's' | b'u' => {
                let entries = if code == b's' { self.pop_some(2)? } else { self.pop_marked()? };
                self.top_object()?.entries.extend(entries.as_chunks().0);
            }
            // BUILD
            b'b' => {
                let state = self.pop()?;
                self.top_object()?.state = Some(state);
            }
            _ => {
                let item = self.item(code)?;
                self.stack.push(self.items.len());
                self.items.push(item);
            }
        }
        Ok(None)
    }

    /// Follows an instruction that makes an item.
    fn item(&mut self, code: u8) -> Parsed<Item<'p>> {
        let sequence = |members| Item::Object(Box::new(Object { members, ..Object::default() }));
        Ok(match code {
            // NONE, NEWTRUE, NEWFALSE, BINFLOAT
            b'N' => Item::Other,
            0x88 | 0x89 => Item::Truth(code == 0x88),
            b'G' => self.take(8).map(|_| Item::Other)?,
            // BININT1, BININT2, BININT, LONG1, LONG4
            b'K' => Item::Integer(self.unsigned(1)? as i64),
            b'M' => Item::Integer(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            // Strings and bytes, whose lengths take 1, 4 or 8 bytes.
            0x8c | b'U' | b'C' => Item::Text(self.counted(1)?),
            b'X' | b'T' | b'B' => Item::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Item::Text(self.counted(8)?),
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT, EMPTY_SET
            b')' | b']' | b'}' | 0x8f => sequence(Vec::new()),
            // TUPLE1 to TUPLE3, TUPLE, FROZENSET
            0x85..=0x87 => sequence(self.pop_some(usize::from(code - 0x84))?),
            b't' | 0x91 => sequence(self.pop_marked()?),
            // GLOBAL, STACK_GLOBAL
            b'c' => Item::Name(self.line()?, self.line()?),
            0x93 => {
                let parts = self.pop_some(2)?;
                match [&self.items[parts[0]], &self.items[parts[1]]] {
                    [Item::Text(module), Item::Text(name)] => Item::Name(module, name),
                    _ => return Err("a name is not text".into()),
                }
            }
            // REDUCE, NEWOBJ, NEWOBJ_EX
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_some(if code == 0x92 { 3 } else { 2 })?;
                Item::Object(Box::new(Object {
                    call: Some([call[0], call[1]]),
                    ..Object::default()
                }))
            }
            // BINPERSID
            b'Q' => Item::External(self.pop()?),
            _ => return Err(format!("the instruction {code:#04x} is not one that is read")),
        })
    }

    fn take(&mut self, len: u64) -> Parsed<&'p [u8]> {
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        self.rest.split_off(..len).ok_or_else(|| "it is cut off".into())
    }

    fn unsigned(&mut self, width: u64) -> Parsed<u64> {
        Ok(self.take(width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Takes bytes that follow their number, which takes `width` bytes.
    fn counted(&mut self, width: u64) -> Parsed<&'p [u8]> {
        let len = self.unsigned(width)?;
        self.take(len)
    }

    fn line(&mut self) -> Parsed<&'p [u8]> {
        let len = memchr::memchr(b'\n', self.rest).unwrap_or(self.rest.len());
        self.take(len as u64 + 1).map(|line| &line[..len])
    }

    fn top(&self) -> Parsed<ItemId> {
        self.stack.last().copied().ok_or_else(|| EMPTY.into())
    }

    fn pop(&mut self) -> Parsed<ItemId> {
        self.stack.pop().ok_or_else(|| EMPTY.into())
    }

    fn pop_some(&mut self, count: usize) -> Parsed<Vec<ItemId>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(EMPTY)?))
    }

    fn pop_marked(&mut self) -> Parsed<Vec<ItemId>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or("it ends a sequence that it never began")?))
    }

    fn top_object(&mut self) -> Parsed<&mut Object> {
        let top = self.top()?;
        match &mut self.items[top] {
            Item::Object(object) => Ok(object),
            _ => Err("it adds to what is not a container".into()),
        }
    }
}

const EMPTY: &str = "it takes more than it has made";

/// An integer in two's complement, least significant byte first. One past 64 bits is of no use here.
fn signed(bytes: &[u8]) -> Item<'static> {
    let sign = if bytes.last().is_some_and(|&last| last >= 0x80) { -1 } else { 0 };
    match bytes.len() {
        ..=8 => {
            Item::Integer(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
        }
        _ => Item::Other,
    }
}
