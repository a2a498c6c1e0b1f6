"""Recognises drug names, by a short list of common ones and by the stems of generic names."""

import re

from taskpick.trainers.features.medication.quantities import spellings

_BRANDS = {
    "acetaminophen": "tylenol, paracetamol, apap",
    "albuterol": "ventolin, proair, proventil, salbutamol",
    "alprazolam": "xanax",
    "amlodipine": "norvasc",
    "apixaban": "eliquis",
    "aspirin": "asa, acetylsalicylic acid",
    "atorvastatin": "lipitor",
    "azithromycin": "zithromax",
    "cephalexin": "keflex",
    "cetirizine": "zyrtec",
    "ciprofloxacin": "cipro",
    "clopidogrel": "plavix",
    "diphenhydramine": "benadryl",
    "docusate": "colace",
    "enoxaparin": "lovenox",
    "epinephrine": "adrenaline, epipen",
    "escitalopram": "lexapro",
    "fluoxetine": "prozac",
    "fluticasone": "flonase, flovent",
    "furosemide": "lasix, frusemide",
    "gabapentin": "neurontin",
    "hydrochlorothiazide": "hctz",
    "hydromorphone": "dilaudid",
    "ibuprofen": "advil, motrin",
    "insulin glargine": "lantus",
    "insulin lispro": "humalog",
    "levothyroxine": "synthroid",
    "lisinopril": "zestril, prinivil",
    "loratadine": "claritin",
    "lorazepam": "ativan",
    "metformin": "glucophage",
    "metoprolol": "lopressor, toprol",
    "naproxen": "aleve, naprosyn",
    "omeprazole": "prilosec",
    "ondansetron": "zofran",
    "oxycodone": "oxycontin, roxicodone",
    "pantoprazole": "protonix",
    "polyethylene glycol": "miralax",
    "rivaroxaban": "xarelto",
    "sertraline": "zoloft",
    "simvastatin": "zocor",
    "valproate": "valproic acid, sodium valproate, divalproex, depakote",
    "warfarin": "coumadin",
    "zolpidem": "ambien",
}
_WITHOUT_A_STEM = """
allopurinol, amiodarone, amphotericin, azathioprine, baclofen, bisacodyl, bupropion, buspirone,
busulfan, calcitriol, calcium carbonate, carbidopa, chloroquine, cholecalciferol, clonidine,
codeine, colchicine, cyanocobalamin, cyclobenzaprine, cyclosporin, cyclosporine, cytarabine,
dapsone, digoxin, diltiazem, disulfiram, donepezil, etanercept, ethambutol, etoposide, ezetimibe,
fenofibrate, fentanyl, ferrous sulfate, flecainide, fluorouracil, folic acid, glimepiride,
glipizide, glyburide, guaifenesin, hydralazine, hydroxychloroquine, hydroxyurea, hydroxyzine,
indomethacin, insulin, interferon, ipratropium, isoniazid, isosorbide, isotretinoin, ketamine,
ketorolac, lactulose, lamotrigine, leflunomide, levetiracetam, levodopa, linezolid, lithium,
loperamide, magnesium oxide, meclizine, melatonin, meloxicam, methadone, methimazole, methotrexate,
methylphenidate, metoclopramide, morphine, multivitamin, mupirocin, mycophenolate, naloxone,
naltrexone, nitrofurantoin, nitroglycerin, nystatin, phenytoin, potassium chloride, pregabalin,
procainamide, propofol, propylthiouracil, quinidine, quinine, rifampicin, rifampin, senna,
spironolactone, sucralfate, sulfasalazine, tamoxifen, tamsulosin, thalidomide, theophylline,
tiotropium, topiramate, tramadol, trazodone, trimethoprim, verapamil, vitamin b12, vitamin d
"""
COMMON_DRUGS = spellings(_BRANDS) | {
    name.strip(): name.strip() for name in _WITHOUT_A_STEM.split(",")
}

_STEMS = """
afil apine arabine azepam azepine azine azolam azole azosin barbital bendazole caine cillin citabine
codone coxib cycline dipine dronate faxine fenac floxacin gliflozin gliptin glitazone glutide idone
ilol alol imus ipramine lukast mab micin morphone mycin nib olol olone oxetine parin penem peridol
phamide platin poside pram pril profen relin rubicin sartan semide setron sone sonide statin
steride taxel tecan terol thiazide tidine triptan triptyline vir vudine xaban blastine cristine
fosfamide lutamide domide zomib quine virin degib reotide tadine pidine nidine fenone oxamine
"""
STEMMED_NAME = re.compile(rf"(?!magazine)[a-z]{{2,}}(?:{'|'.join(_STEMS.split())})|cef[a-z]{{4,}}")
