# MIMIC-IV's hosp tables. Its dates are shifted by years, so no real zone's clock changes fit them.
timezone: UTC
tables:
  - file: patients
    into: patients
    join: {file: admissions, on: subject_id, optional: true}
    fields:
      patient_id: subject_id
      sex: gender
      birth_date: {column: anchor_year, minus: anchor_age, text: "{}-01-01"}
      death_time: ["deathtime?", {column: dod, pattern: '^\S+', text: "{} 23:59:59"}]

  - file: labevents
    into: labs
    join: {file: d_labitems, on: itemid}
    missing: ___  # de-identification blanks many values, and leaves their numbers in valuenum
    skip_without: value
    fields:
      patient_id: subject_id
      id: labevent_id
      code:
        - column: itemid
          map: {50803: 1959-6, 50806: 2069-3, 50822: 6298-4, 50824: 2947-0, 52024: 38483-4,
                50893: 17861-6, 51265: 777-3, 51301: 6690-2}
        - label
        - itemid
      time: charttime
      known_at: storetime
      value: [value, valuenum, comments]
      unit: valueuom
      low: ref_range_lower
      high: ref_range_upper
      flag: flag
      specimen: fluid
      comment: comments

  - file: admissions
    into: intervals
    fields: {patient_id: subject_id, id: hadm_id, kind: {text: encounter}, code: {text: inpatient}, start: admittime, end: dischtime}

  - file: transfers
    into: intervals
    unless: {eventtype: discharge}
    fields:
      patient_id: subject_id
      id: {column: transfer_id, text: "transfer {}"}
      kind: [{column: eventtype, map: {ED: encounter}}, {text: ward}]
      code: [{column: eventtype, map: {ED: emergency}}, careunit]
      ward: careunit
      start: intime
      end: outtime

  - file: prescriptions
    into: intervals
    fields:
      patient_id: subject_id
      kind: {text: medication}
      code: drug
      start: starttime
      end: [stoptime, starttime]
      route: route
      dose: [{text: "{dose_val_rx} {dose_unit_rx}"}, dose_val_rx]

  # Diagnoses have no time of their own, and are coded at discharge.
  - file: diagnoses_icd
    into: intervals
    join: {file: admissions, on: hadm_id}
    fields: {patient_id: subject_id, kind: {text: diagnosis}, code: icd_code, start: dischtime, end: dischtime}
