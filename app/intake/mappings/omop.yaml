# The OMOP Common Data Model, version 5. It records no zone: times are read in WARDCAST_TIMEZONE.
tables:
  - file: person
    into: patients
    fields:
      patient_id: person_id
      sex: {column: gender_concept_id, map: {8507: male, 8532: female}}
      birth_date:
        - birth_datetime?
        - {text: "{year_of_birth}-{month_of_birth?}-{day_of_birth?}"}
        - {text: "{year_of_birth}-{month_of_birth?}-01"}
        - {text: "{year_of_birth}-01-01"}

  - file: death
    into: patients
    fields: {patient_id: person_id, death_time: ["death_datetime?", death_date]}

  - file: visit_occurrence
    into: intervals
    fields:
      patient_id: person_id
      id: {column: visit_occurrence_id, text: "visit {}"}
      kind: {text: encounter}
      code:
        - column: visit_concept_id
          map: {9201: inpatient, 581385: inpatient, 9203: emergency, 8870: emergency, 262: emergency,
                9202: outpatient, 38004207: outpatient, 8883: outpatient}
        - visit_concept_id
      start: ["visit_start_datetime?", visit_start_date]
      end: ["visit_end_datetime?", {column: visit_end_date, pattern: '^\S+', text: "{} 23:59:59"}]

  # Most conditions are billing codes, dated at admission and coded at discharge.
  - file: condition_occurrence
    into: intervals
    join: {file: visit_occurrence, on: visit_occurrence_id, optional: true}
    fields:
      patient_id: person_id
      id: {column: condition_occurrence_id, text: "condition {}"}
      kind: {text: diagnosis}
      code: ["condition_source_value?", condition_concept_id]
      start: ["condition_start_datetime?", condition_start_date]
      end:
        - condition_end_datetime?
        - {column: "condition_end_date?", pattern: '^\S+', text: "{} 23:59:59"}
        - condition_start_datetime?
        - condition_start_date
      known_at: ["visit_end_datetime?", {column: "visit_end_date?", pattern: '^\S+', text: "{} 23:59:59"}]

  - file: drug_exposure
    into: intervals
    fields:
      patient_id: person_id
      id: {column: drug_exposure_id, text: "exposure {}"}
      kind: {text: medication}
      code: [{column: drug_concept_id, pattern: '^[1-9]\d*$'}, "drug_source_value?", drug_concept_id]
      start: ["drug_exposure_start_datetime?", drug_exposure_start_date]
      end:
        - drug_exposure_end_datetime?
        - {column: drug_exposure_end_date, pattern: '^\S+', text: "{} 23:59:59"}
        - drug_exposure_start_datetime?
        - drug_exposure_start_date
      route: route_source_value?

  # Eras are the same exposures by ingredient and day, so they get a kind of their own.
  - file: drug_era
    into: intervals
    fields:
      patient_id: person_id
      id: {column: drug_era_id, text: "era {}"}
      kind: {text: drug_era}
      code: drug_concept_id
      start: drug_era_start_date
      end: drug_era_end_date
      known_at: {column: drug_era_start_date, pattern: '^\S+', text: "{} 23:59:59"}

  - file: measurement
    into: labs
    skip_without: value
    fields:
      patient_id: person_id
      id: measurement_id
      code:
        - column: measurement_concept_id
          map: {3019550: 2951-2, 3023103: 2823-3, 3016723: 2160-0, 3013682: 3094-0, 3016293: 1963-8}
        - {column: measurement_concept_id, pattern: '^[1-9]\d*$'}
        - measurement_source_value?
      time: ["measurement_datetime?", {text: "{measurement_date} {measurement_time?}"}, measurement_date]
      value: [value_as_number, "value_source_value?"]
      comparator: {column: "operator_concept_id?", map: {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}}
      unit:
        - {column: "unit_concept_id?", map: {8753: mmol/L, 8840: mg/dL, 9557: mEq/L, 8749: umol/L}}
        - unit_source_value?
      low: range_low?
      high: range_high?
