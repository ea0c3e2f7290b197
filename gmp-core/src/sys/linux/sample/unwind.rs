//! Following a stack's frames by the program's unwind tables, from outside its thread.
//!
//! Compiled code finds its caller's frame from the stack pointer or the frame pointer, so no other register is
//! followed. Of a sleeping thread the kernel tells neither the frame pointer nor aarch64's link register. Where one
//! is needed before some function has saved it, the unwinder searches the stack for the next frame record: a saved
//! frame pointer with a return address above it, from which the tables lead to the stack's outermost frame.

use super::modules::{Tables, with_tables};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindSection,
};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const IS_X86: bool = cfg!(target_arch = "x86_64");
const SP: Register = if IS_X86 { gimli::X86_64::RSP } else { gimli::AArch64::SP };
const FP: Register = if IS_X86 { gimli::X86_64::RBP } else { gimli::AArch64::X29 };
/// A return address on aarch64 may carry a signature in its upper bits.
const ADDRESS_BITS: usize = if IS_X86 { usize::MAX } else { (1 << 48) - 1 };

const WORD: usize = size_of::<usize>();
const PAGE: usize = 4096;
const MOST_FRAMES: usize = 10_000;
/// How far up to search for a frame record.
const SEARCHED_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: Option<usize>,
    pub lr: Option<usize>,
}

/// A copy of part of a stack, and the process's memory for the rest. A bad address is `None`, never a fault.
pub(super) struct Memory<'a> {
    process: Option<&'a File>,
    start: usize,
    words: Vec<usize>,
    pages: HashMap<usize, Option<Vec<u8>>>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(process: Option<&'a File>, start: usize, words: Vec<usize>) -> Self {
        Self { process, start, words, pages: HashMap::new() }
    }

    fn bytes(&self, address: usize, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.process?.read_exact_at(&mut bytes, address as u64).ok().map(|()| bytes)
    }

    fn word(&mut self, address: usize) -> Option<usize> {
        if let Some(&word) = self.words.get(address.wrapping_sub(self.start) / WORD) {
            return Some(word);
        }
        let (page, offset) = (address & !(PAGE - 1), address % PAGE);
        if !self.pages.contains_key(&page) {
            self.pages.insert(page, self.bytes(page, PAGE));
        }
        self.pages[&page].as_ref()?[offset..].first_chunk().copied().map(usize::from_ne_bytes)
    }
}

/// Where a function keeps one of its caller's registers.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Unchanged,
    /// At this offset from the frame's address.
    At(isize),
    Nowhere,
}

/// What the tables say at one instruction.
#[derive(Clone, Copy)]
struct Rule {
    /// The frame's address, which is the caller's stack pointer, as a register and an offset.
    frame: (Register, isize),
    fp: Saved,
    return_address: Saved,
    /// The first instruction after the function has set up its frame pointer.
    after_fp_setup: Option<usize>,
}

/// Why unwinding stopped.
enum UnwindEnd {
    Outermost,
    /// The innermost of the frames that are left needs a register that is unknown.
    UnknownRegister(Registers, Rule),
    Lost,
}

pub(super) struct Unwinder {
    context: Box<UnwindContext<usize>>,
    rules: HashMap<usize, Option<Rule>>,
}

impl Unwinder {
    pub(super) fn new() -> Self {
        Self { context: Box::default(), rules: HashMap::new() }
    }

    /// An address within each call, innermost first.
    pub(super) fn unwind(&mut self, registers: Registers, mut memory: Memory<'_>) -> Vec<usize> {
        let mut calls = Vec::new();
        let UnwindEnd::UnknownRegister(stuck, rule) = self.follow(registers, &mut memory, &mut calls) else {
            return calls;
        };
        let prologue = rule.after_fp_setup.filter(|_| IS_X86).and_then(|address| memory.bytes(address, 32));
        let lowest = stuck.sp.saturating_add(prologue.map_or(0, |code| x86_frame_size(&code)));
        let outer = (lowest..lowest.saturating_add(SEARCHED_BYTES)).step_by(WORD).find_map(|record| {
            let pc = (memory.word(record + WORD)? & ADDRESS_BITS).checked_sub(1)?;
            let caller = Registers { pc, sp: record + 2 * WORD, fp: Some(memory.word(record)?), lr: None };
            let mut outer = Vec::new();
            // A stray pointer to an outermost function proves nothing.
            (matches!(self.follow(caller, &mut memory, &mut outer), UnwindEnd::Outermost) && outer.len() > 1)
                .then_some(outer)
        });
        calls.extend(outer.unwrap_or_default());
        calls
    }

    fn follow(&mut self, mut at: Registers, memory: &mut Memory<'_>, calls: &mut Vec<usize>) -> UnwindEnd {
        while calls.len() < MOST_FRAMES {
            calls.push(at.pc);
            let Some(rule) = self.rule(at.pc) else { break };
            if rule.return_address == Saved::Nowhere {
                return UnwindEnd::Outermost;
            }
            let base = if rule.frame.0 == SP { Some(at.sp) } else { at.fp };
            let Some(base) = base.filter(|_| rule.return_address != Saved::Unchanged || at.lr.is_some())
            else {
                return UnwindEnd::UnknownRegister(at, rule);
            };
            let frame = base.wrapping_add_signed(rule.frame.1);
            let mut restore = |saved, current| match saved {
                Saved::Unchanged => current,
                Saved::At(offset) => memory.word(frame.wrapping_add_signed(offset)),
                Saved::Nowhere => None,
            };
            let return_address = restore(rule.return_address, at.lr).map(|address| address & ADDRESS_BITS);
            let Some(pc) = return_address.and_then(|address| address.checked_sub(1)) else { break };
            at = Registers { pc, sp: frame, fp: restore(rule.fp, at.fp), lr: None };
        }
        UnwindEnd::Lost
    }

    fn rule(&mut self, pc: usize) -> Option<Rule> {
        let context = &mut self.context;
        *self
            .rules
            .entry(pc)
            .or_insert_with(|| with_tables(pc, |tables| read_rule(&tables, context, pc as u64)))
    }
}

fn read_rule(tables: &Tables<'_>, context: &mut UnwindContext<usize>, pc: u64) -> Option<Rule> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(tables.header.as_ptr().addr() as u64);
    let header = EhFrameHdr::new(tables.header, NativeEndian).parse(&bases, WORD as u8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let rest = |segment: &&'_ [u8]| {
        (start as usize).checked_sub(segment.as_ptr().addr()).filter(|&at| at < segment.len())
    };
    let bytes = tables.segments.iter().find_map(|segment| Some(&segment[rest(segment)?..]))?;
    let (mut section, bases) = (EhFrame::new(bytes, NativeEndian), bases.set_eh_frame(start));
    section.set_vendor(if IS_X86 { gimli::Vendor::Default } else { gimli::Vendor::AArch64 });
    let function = header.table()?.fde_for_address(&section, &bases, pc, EhFrame::cie_from_offset).ok()?;
    let (mut rows, mut after_fp_setup) = (function.rows(&section, &bases, context).ok()?, None);
    loop {
        let row = rows.next_row().ok()??;
        let frame = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: base @ (SP | FP), offset } => {
                Some((base, offset as isize))
            }
            _ => None,
        };
        if frame.is_some_and(|(base, _)| base == FP) {
            after_fp_setup.get_or_insert(row.start_address() as usize);
        }
        if row.contains(pc) {
            let saved = |register| match row.register(register) {
                None | Some(RegisterRule::SameValue) => Some(Saved::Unchanged),
                Some(RegisterRule::Offset(offset)) => Some(Saved::At(offset as isize)),
                Some(RegisterRule::Undefined) => Some(Saved::Nowhere),
                Some(_) => None,
            };
            let return_address = saved(function.cie().return_address_register())?;
            return Some(Rule {
                frame: frame?,
                fp: saved(FP).unwrap_or(Saved::Nowhere),
                return_address,
                after_fp_setup,
            });
        }
    }
}

/// At least how far a prologue moves the stack pointer below the frame pointer. A search that starts above that
/// cannot be misled by a frame record that an earlier call has left among the function's variables.
fn x86_frame_size(code: &[u8]) -> usize {
    match *code {
        // push a register
        [0x50..=0x57, ref rest @ ..] | [0x41, 0x50..=0x57, ref rest @ ..] => WORD + x86_frame_size(rest),
        // sub rsp, constant
        [0x48, 0x83, 0xec, size @ ..0x80, ..] => size.into(),
        [0x48, 0x81, 0xec, a, b, c, 0, ..] => u32::from_le_bytes([a, b, c, 0]) as usize,
        _ => 0,
    }
}
