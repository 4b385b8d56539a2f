# The built-in catalogue. docs/catalogue.md explains each key, and how a site extends it.
tests:
  sodium:
    unit: mmol/L
    names: [na, na+, 2951-2, 2947-0]
    units: {mEq/L: 1}
    range: [133, 146]
    plausible: [80, 220]
    critical: {low: 120, high: 160, child_low: 130}
  potassium:
    unit: mmol/L
    names: [k, k+, 2823-3, 6298-4]
    units: {mEq/L: 1}
    range: [3.5, 5.3]
    plausible: [0.5, 30]
    critical: {low: 2.5, high: 6.5}
  bicarbonate:
    unit: mmol/L
    names: [hco3, hco3-, 1963-8, 1959-6, 1960-4]
    units: {mEq/L: 1}
    range: [22, 29]
    plausible: [0, 80]
    critical: {low: 10}
  urea:
    unit: mmol/L
    names: [22664-7, 3091-6]
    units: {mg/dL: 0.1665, g/L: 16.65}
    range: [2.5, 7.8]
    plausible: [0.1, 150]
    critical: {high: 30, child_high: 10, only_when_new: true}
    forms:
      # Urea nitrogen weighs only the nitrogen; in mmol/L it is by convention already urea.
      - names: [bun, urea nitrogen, blood urea nitrogen, 3094-0, 14937-7, 6299-2]
        units: {mg/dL: 0.357, mmol/L: 1}
  creatinine:
    unit: umol/L
    names: [creat, 2160-0, 14682-9, 38483-4]
    units: {mg/dL: 88.4, mg/L: 8.84, mmol/L: 1000}
    range: [45, 104]
    plausible: [20, 5000]
    critical: {high: 353.6, child_high: 200, only_when_new: true}
  chloride:
    names: [2075-0, 2069-3]
    unit: mmol/L
    units: {mEq/L: 1}
    range: [95, 108]
    plausible: [50, 170]
  glucose:
    names: [2345-7, 2339-0, 14749-6, 15074-8]
    unit: mmol/L
    units: {mg/dL: 0.0555}
    range: [3.9, 7.8]
    plausible: [0.3, 40]
  calcium:
    names: [17861-6, 2000-8]
    unit: mmol/L
    units: {mg/dL: 0.2495, mEq/L: 0.5}
    range: [2.2, 2.6]
    plausible: [0.5, 4.5]
  magnesium:
    names: [19123-9, 2601-3]
    unit: mmol/L
    units: {mg/dL: 0.4114, mEq/L: 0.5}
    range: [0.7, 1.0]
  phosphate:
    names: [2777-1, 14879-1]
    unit: mmol/L
    units: {mg/dL: 0.3229}
    range: [0.8, 1.5]
  lactate:
    names: [2524-7, 32693-4]
    unit: mmol/L
    units: {mg/dL: 0.111}
    range: [0.5, 2.2]
    plausible: [0, 30]
  haemoglobin:
    unit: g/L
    names: [hemoglobin, 718-7]
    units: {g/dL: 10}
    range: [115, 175]
    plausible: [26, 260]
  platelets:
    names: [777-3]
    unit: 10*9/L
    units: {10*3/uL: 1, K/uL: 1}
    range: [150, 400]
    plausible: [0, 3000]
  wbc:
    names: [6690-2]
    unit: 10*9/L
    units: {10*3/uL: 1, K/uL: 1}
    range: [4, 11]
    plausible: [0, 500]
  heart_rate:
    names: [8867-4]
    unit: /min
    units: {bpm: 1, beats/min: 1}
    range: [50, 100]
    plausible: [0, 350]
  resp_rate:
    names: [9279-1]
    unit: /min
    units: {breaths/min: 1}
    range: [12, 20]
    plausible: [0, 120]
  map:
    names: [8478-0]
    unit: mm[Hg]
    range: [65, 110]
    plausible: [0, 300]
  sbp:
    names: [8480-6]
    unit: mm[Hg]
    range: [90, 140]
    plausible: [0, 350]
  spo2:
    names: [59408-5, 2708-6]
    unit: "%"
    range: [94, 100]
    plausible: [2, 100]
  temperature:
    names: [8310-5]
    unit: Cel
    units: {"[degF]": {factor: 0.5555555556, offset: -17.7777777778}}
    range: [36, 38]
    plausible: [15, 46]

unit_spellings:
  mmol/L: [mmoll]
  umol/L: [umoll, micromol/L, mcmol/L]
  10*9/L: [x10*9/L, 10⁹/L, x10⁹/L, 10^9/L, x10^9/L, 10e9/L]
  10*3/uL: [x10*3/uL, 10^3/uL, x10^3/uL]
  /min: ["{beats}/min", "{breaths}/min"]
  mm[Hg]: [mmHg]
  Cel: [C, °C, degC]
  "[degF]": [F, °F, degF]

route_spellings:
  iv: [intravenous, i.v., iv drip, iv bolus, iv push, iv infusion, intravenous infusion, ivinj, ivp, 47625008]
  po: [oral, p.o., by mouth, po/ng, 26643006]
  im: [intramuscular, 78421000]
  sc: [subcutaneous, subcut, sq, 34206005]
  pr: [rectal]
  top: [topical]
  inh: [inhaled, inhalation]

# A result whose specimen has one of these words is not the blood test of the same name.
other_specimens: [
  urine, urinary, urn, ur, u, csf, cerebrospinal, fluid, pleural, peritoneal, ascites, ascitic, synovial,
  pericardial, amniotic, dialysate, drain, gastric, bile, stool, faeces, feces, sweat, saliva, marrow,
  24u, 24hu, msu, csu,
  urc, urt, urns, urinc, plr, prt, diaf, snv, amn, gast, bifl, stl, swt,  # HL7 tables 0070 and 0487
  122575003, 258450006, 418564007, 168139001, 119339001, 309051001,  # SNOMED CT
]
